use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    task::Poll,
    time::Duration,
};

use seawall_core::settings::Configurable;
use seawall_core::{
    Outcome,
    admission::{Admission, Permit},
};
use shuttle::future::block_on;
use tower::{BoxError, service_fn};
use tower_layer::Layer;

use super::{explore, give_up, together};
use crate::{
    key::KeyedExt,
    policy::{bulkhead::Bulkhead, limit::RateLimit},
};

/// Counts the calls inside it.
#[derive(Default)]
struct Origin(AtomicUsize);

impl Origin {
    fn serve(&self, limit: usize) -> impl Future<Output = Result<(), BoxError>> {
        std::future::poll_fn(move |_| {
            assert!(self.0.fetch_add(1, SeqCst) < limit, "too many calls at once");
            shuttle::thread::yield_now();
            self.0.fetch_sub(1, SeqCst);
            Poll::Ready(Ok(()))
        })
    }
}

#[test]
fn every_waiter_is_woken_and_the_limit_holds_while_another_leaves_the_queue() {
    explore(|_| {
        let (bulkhead, origin) =
            (Bulkhead::max_concurrent(1).queue(3).build().unwrap(), Origin::default());
        let call = || bulkhead.layer(service_fn(|()| origin.serve(1))).oneshot(());
        let wait = || block_on(call()).unwrap();
        together([&wait, &wait, &wait, &|| drop(give_up(call()))]);
        assert_eq!((bulkhead.handle().in_flight(), bulkhead.handle().queued()), (0, 0));
    });
}

#[test]
fn permits_that_come_back_together_wake_as_many_waiters() {
    explore(|_| {
        let bulkhead = Bulkhead::max_concurrent(2).queue(2).build().unwrap();
        let held = [(); 2].map(|()| bulkhead.handle().try_acquire().unwrap());
        let wait = || block_on(bulkhead.admit(&()).decided()).unwrap();
        let permits = shuttle::thread::scope(|scope| {
            held.into_iter().for_each(|permit| drop(scope.spawn(|| drop(permit))));
            together([&wait; 2])
        });
        assert_eq!(bulkhead.handle().in_flight(), permits.len());
    });
}

#[test]
fn a_raised_limit_wakes_the_waiters_however_it_races_their_arrival() {
    explore(|_| {
        let of_size = |limit| Bulkhead::max_concurrent(limit).queue(2).build().unwrap();
        let (bulkhead, larger) = (of_size(1), of_size(3));
        let _held = bulkhead.handle().try_acquire().unwrap();
        let wait = || block_on(bulkhead.admit(&()).decided()).unwrap();
        let _permits = shuttle::thread::scope(|scope| {
            scope.spawn(|| bulkhead.update(larger.settings()));
            together([&wait; 2])
        });
        assert_eq!(bulkhead.handle().in_flight(), 3);
    });
}

#[test]
fn keys_share_the_total_without_passing_it_or_stranding_each_other() {
    explore(|_| {
        let builder = Bulkhead::max_concurrent(1).max_total(1).queue(3).max_keys(8);
        let (bulkhead, origin) =
            (builder.by_key(|key: &u8| *key).build().unwrap(), Origin::default());
        let call = |key| block_on(bulkhead.layer(service_fn(|_| origin.serve(1))).oneshot(key));
        assert!(
            together([&|| call(1).is_ok(), &|| call(1).is_ok(), &|| call(2).is_ok()]) == [true; 3]
        );
        assert_eq!((bulkhead.handle().in_flight(), bulkhead.handle().queued()), (0, 0));
    });
}

#[test]
fn an_idle_readers_permit_goes_to_the_reader_or_to_a_newcomer_but_not_both() {
    explore(|runtime| {
        let idle = Duration::from_secs(1);
        let bulkhead = Bulkhead::max_concurrent(1).reader_idle(idle).build().unwrap().handle();
        let mut reader = bulkhead.try_acquire().unwrap();
        reader.body_follows(Outcome::Success);
        runtime.block_on(tokio::time::advance(idle));

        let (read_on, newcomer) = shuttle::thread::scope(|scope| {
            let newcomer = scope.spawn(|| bulkhead.try_acquire());
            (reader.before_read().is_ok(), newcomer.join().unwrap())
        });
        assert_ne!(read_on, newcomer.is_ok());
        drop((reader, newcomer));
        assert_eq!(bulkhead.in_flight(), 0);
    });
}

#[test]
fn readers_that_pause_at_the_same_moment_all_keep_their_permits() {
    explore(|_| {
        let bulkhead = Bulkhead::max_concurrent(3).build().unwrap().handle();
        let read = || {
            let mut reader = bulkhead.try_acquire().unwrap();
            reader.body_follows(Outcome::Success);
            reader.before_read().unwrap();
            reader.body_follows(Outcome::Success);
            reader
        };
        let readers = together([&read; 3]);
        assert_eq!(bulkhead.in_flight(), 3);
        drop(readers);
        assert_eq!(bulkhead.in_flight(), 0);
    });
}

#[test]
fn a_bucket_gives_each_token_once() {
    explore(|_| {
        let limit = RateLimit::per_hour(2).max_keys(8).build().unwrap();
        let service = limit.layer(service_fn(async |()| Ok::<_, BoxError>(())));
        let call = || block_on(service.clone().oneshot(())).is_ok();
        assert_eq!(together([&call; 4]).iter().filter(|admitted| **admitted).count(), 2);
    });
}
