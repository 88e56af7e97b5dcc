//! What every layer must do. [`contract!`](crate::contract!) runs it all against one layer.

use std::{fmt, pin::pin};

use futures_util::{FutureExt, future::join_all};
use tokio::time::{sleep, timeout};
use tower::{
    BoxError, Layer, Service, ServiceExt,
    buffer::Buffer,
    limit::ConcurrencyLimit,
    util::{BoxCloneSyncService, BoxCloneSyncServiceLayer},
};

use crate::{Job, Origin, Reply, call, eventually, ms, secs, settle, spawn_all};

/// That a layer's service fits in this shows that it is `Clone`, `Send` and `Sync`, that its
/// future is `Send`, and that it keeps the error type.
pub type AnyService = BoxCloneSyncService<Job, Reply, BoxError>;

/// A layer under test, set up to admit ten calls at once, if only by queueing them.
pub struct Subject {
    layer: BoxCloneSyncServiceLayer<AnyService, Job, Reply, BoxError>,
    probe: Job,
    saw_two_probes: Box<dyn Fn() -> bool>,
    held: Box<dyn Fn() -> usize>,
}

impl Subject {
    /// `saw_two_probes` reads the layer's handle. It is true at some time when `probe` is sent
    /// twice at once, and never when it is sent once.
    pub fn new<L>(layer: L, probe: Job, saw_two_probes: impl Fn() -> bool + 'static) -> Self
    where
        L: Layer<AnyService> + Send + Sync + 'static,
        L::Service: Service<Job, Response = Reply, Error = BoxError, Future: Send>,
        L::Service: Clone + Send + Sync + 'static,
    {
        let (layer, saw_two_probes) =
            (BoxCloneSyncServiceLayer::new(layer), Box::new(saw_two_probes));
        Self { layer, probe, saw_two_probes, held: Box::new(|| 0) }
    }

    /// Counts the permits, places and flights that the layer holds for calls.
    pub fn holding(self, held: impl Fn() -> usize + 'static) -> Self {
        Self { held: Box::new(held), ..self }
    }

    fn wrap<S>(&self, inner: S) -> AnyService
    where
        S: Service<Job, Response = Reply, Error = BoxError, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        self.layer.layer(AnyService::new(inner))
    }

    async fn assert_clean(&self, service: &AnyService, origin: &Origin) {
        settle().await;
        eventually("the layer holds nothing", async || (self.held)() == 0).await;
        assert_eq!(origin.calls.in_flight(), 0, "an inner call was left running");
        let reply =
            ends(call(service, Job::OK.key(99))).await.expect("the layer has stopped working");
        assert_eq!(reply.key, 99);
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").finish_non_exhaustive()
    }
}

async fn ends<T>(future: impl Future<Output = T>) -> T {
    timeout(secs(3600), future).await.expect("a call was stranded")
}

pub async fn services_share_the_layers_state(make: fn() -> Subject) {
    for services in [1, 2] {
        let subject = make();
        let calls =
            spawn_all((0..services).map(|_| subject.wrap(Origin::new()).oneshot(subject.probe)));
        let mut seen = false;
        for _ in 0..1500 {
            sleep(ms(1)).await;
            seen |= (subject.saw_two_probes)();
        }
        ends(calls).await;
        assert_eq!(seen, services == 2, "with {services} services");
    }
}

pub async fn readiness_is_used_and_never_held(make: fn() -> Subject) {
    let origin = Origin::new();
    let limited = AnyService::new(ConcurrencyLimit::new(origin.clone(), 1));
    for inner in [limited, AnyService::new(Buffer::new(origin.clone(), 1))] {
        let subject = make();
        // The services outlive their calls, as they do in a server, so what they hold stays held.
        let mut services = vec![subject.wrap(inner.clone()); 10];
        for _round in 0..2 {
            let calls = services.iter_mut().zip(0..).map(async |(service, index)| {
                service.ready().await?.call(Job::OK.key(index % 3).after(ms(10))).await
            });
            for (index, reply) in (0..).zip(ends(join_all(calls)).await) {
                assert_eq!(reply.unwrap().key, index % 3);
            }
        }
        ends(inner.oneshot(Job::OK)).await.unwrap();
        subject.assert_clean(&services[0], &origin).await;
    }
}

pub async fn a_readiness_error_ends_the_call(make: fn() -> Subject) {
    let (subject, broken) = (make(), Origin::broken());
    let _ = ends(subject.wrap(broken.clone()).oneshot(Job::OK)).await;
    assert_eq!(broken.calls.count(), 0);
    subject.assert_clean(&subject.wrap(Origin::new()), &broken).await;
}

/// Drops a call unpolled, then after each millisecond of its life, at each place among its rivals.
pub async fn a_drop_at_any_await_leaks_nothing(make: fn() -> Subject) {
    let job = Job::OK.after(ms(3));
    for (rivals_ahead, lifetime) in (0..4).flat_map(|ahead| (0..16).map(move |time| (ahead, time)))
    {
        let (subject, origin) = (make(), Origin::new());
        let mut service = subject.wrap(origin.clone());
        let ahead = spawn_all((0..rivals_ahead).map(|_| call(&service, job)));
        settle().await;
        let behind = {
            let mut doomed = pin!(service.ready().await.unwrap().call(job));
            let ended = lifetime > 0 && doomed.as_mut().now_or_never().is_some();
            let behind = spawn_all((0..3).map(|_| call(&service, job)));
            if lifetime > 0 && !ended {
                let _ = timeout(ms(lifetime - 1), doomed).await;
            }
            behind
        };
        for result in ends(ahead).await.into_iter().chain(ends(behind).await) {
            result.expect("another call suffered for the drop");
        }
        subject.assert_clean(&service, &origin).await;
    }
}

pub async fn a_panic_leaks_nothing(make: fn() -> Subject) {
    let (subject, origin) = (make(), Origin::new());
    let service = subject.wrap(origin.clone());
    let panicking = tokio::spawn(call(&service, Job::PANIC.after(ms(3))));
    settle().await;
    let others = spawn_all((0..5).map(|_| call(&service, Job::OK.after(ms(3)))));

    assert!(ends(panicking).await.unwrap_err().is_panic());
    for result in ends(others).await {
        result.expect("another call suffered for the panic");
    }
    subject.assert_clean(&service, &origin).await;
}

/// Makes a module of tests that hold a [`Subject`] to the contract.
#[macro_export]
macro_rules! contract {
    ($name:ident, $subject:expr) => {
        $crate::contract!(@module $name, $subject, true);
    };
    // Paused time runs ahead while other threads work.
    (on real time, $name:ident, $subject:expr) => {
        $crate::contract!(@module $name, $subject, false);
    };
    (@module $name:ident, $subject:expr, $paused:tt) => {
        mod $name {
            use super::*;

            $crate::contract!(@tests $subject, $paused;
                services_share_the_layers_state,
                readiness_is_used_and_never_held,
                a_readiness_error_ends_the_call,
                a_drop_at_any_await_leaks_nothing,
                a_panic_leaks_nothing
            );
        }
    };
    (@tests $subject:expr, $paused:tt; $($test:ident),+) => {$(
        #[tokio::test(start_paused = $paused)]
        async fn $test() {
            $crate::contract::$test(|| $subject).await;
        }
    )+};
}
