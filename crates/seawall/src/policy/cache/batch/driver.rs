//! Polls the keys of a batch, and makes the calls that they ask for.

use std::{
    future::{pending, poll_fn},
    hash::Hash,
    mem::take,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    thread::panicking,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered, task::AtomicWaker};
use seawall_core::Deadline;
use tokio::task::unconstrained;
use tracing::Instrument;

use super::{Batch, queue::Queue};
use crate::policy::cache::{background::Background, engine::Engine};
use crate::util::span;

/// Keys that wait for another instance look at the store again and again. They hold up the call to
/// the origin for no more than this many rounds, since that instance may be waiting for it.
const MAX_ROUNDS_BEFORE_LOAD: u32 = 4;
/// Under a stream of wake-ups from outside, the keys are taken to be idle after this many passes.
const MAX_PASSES: u32 = 8;

/// The call to the origin. It gives a result for each key, in their order.
type LoadMany<'a, K, T> = Box<dyn FnMut(Vec<K>) -> BoxFuture<'a, Vec<T>> + Send + 'a>;

/// Where a key of a batch asks for its load, whose result is a `T`.
pub(in crate::policy::cache) struct Origin<K, T>(Arc<Queue<(K, Option<Deadline>), T>>);

impl<K, T> Origin<K, T> {
    pub(in crate::policy::cache) async fn load(self, key: K) -> T {
        self.0.ask((key, Deadline::current())).await
    }
}

pub(in crate::policy::cache) struct Driver<'a, K, V, T> {
    engine: Arc<Engine<K, V>>,
    batch: Arc<Batch>,
    wanted: Origin<K, T>,
    load: LoadMany<'a, K, T>,
    /// Hands it to the cache when its caller is done with it.
    detach: fn(Self),
    /// The loads that have no caller, and the kind that they count as together.
    background: FuturesUnordered<BoxFuture<'static, ()>>,
    kind: Background,
    store_round: Option<BoxFuture<'static, ()>>,
    rounds_before_load: u32,
    loading: Option<BoxFuture<'a, ()>>,
    woken: Arc<Woken>,
}

impl<K, V, T> Driver<'static, K, V, T>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    T: Send + 'static,
{
    /// One whose loads can go on without their caller.
    pub(in crate::policy::cache) fn owning(
        engine: &Arc<Engine<K, V>>,
        load: LoadMany<'static, K, T>,
    ) -> Self {
        Self::new(engine, load, Batch::detachable(), Self::finish_in_background)
    }

    fn finish_in_background(self) {
        if !self.background.is_empty() {
            let (engine, kind) = (self.engine.clone(), self.kind);
            engine.detach(kind, self.finish().instrument(span::refresh(&engine.name)));
        }
    }

    fn finish(mut self) -> impl Future<Output = ()> {
        poll_fn(move |cx| self.poll_until(cx, |driver, _| driver.background.is_empty()))
    }
}

impl<'a, K, V, T> Driver<'a, K, V, T>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    T: Send + 'static,
{
    /// One whose loads end with their caller.
    pub(in crate::policy::cache) fn scoped(
        engine: &Arc<Engine<K, V>>,
        load: LoadMany<'a, K, T>,
    ) -> Self {
        Self::new(engine, load, Batch::default(), Self::store_in_background)
    }

    /// The loader ends with its caller, but values that it has given may still be on their way to the store.
    fn store_in_background(self) {
        let Self { engine, batch, background, store_round, woken, .. } = self;
        if !background.is_empty() {
            let idle = Driver::<K, V, T>::owning(&engine, Box::new(|_| Box::pin(pending())));
            // It needs no permit, for the store's own timeout bounds it.
            engine.owner.spawn(Driver { batch, background, store_round, woken, ..idle }.finish());
        }
    }

    fn new(
        engine: &Arc<Engine<K, V>>,
        load: LoadMany<'a, K, T>,
        batch: Batch,
        detach: fn(Self),
    ) -> Self {
        Self {
            engine: engine.clone(),
            batch: Arc::new(batch),
            wanted: Origin(Arc::default()),
            load,
            detach,
            background: FuturesUnordered::new(),
            kind: Background::Refresh,
            store_round: None,
            rounds_before_load: 0,
            loading: None,
            woken: Arc::default(),
        }
    }

    /// Starts each key with `fetch`. The future gives their outputs in the same order.
    pub(in crate::policy::cache) fn run<Output>(
        self,
        keys: Vec<K>,
        fetch: impl Fn(K, Arc<Batch>, Origin<K, T>) -> BoxFuture<'static, Output>,
    ) -> Running<'a, K, V, T, Output> {
        let outputs = keys.iter().map(|_| None).collect();
        let start = |(index, key)| {
            Indexed(index, fetch(key, self.batch.clone(), Origin(self.wanted.0.clone())))
        };
        let fetches = keys.into_iter().enumerate().map(start).collect();
        Running { fetches, outputs, driver: Some(self) }
    }

    /// Works until `advance`, which polls the keys that have a caller, says that it is done.
    fn poll_until(
        &mut self,
        cx: &mut Context<'_>,
        mut advance: impl FnMut(&Self, &mut Context<'_>) -> bool,
    ) -> Poll<()> {
        self.woken.task.register(cx.waker());
        loop {
            if self.settle(&mut advance) {
                return Poll::Ready(());
            }
            self.start_calls();
            let round_ended = has_ended(&mut self.store_round, cx);
            self.rounds_before_load += u32::from(round_ended && !self.wanted.0.is_empty());
            if !has_ended(&mut self.loading, cx) && !round_ended {
                return Poll::Pending;
            }
        }
    }

    /// Polls the keys until none can go further, so that each call is made for all that need it.
    fn settle(&mut self, advance: &mut impl FnMut(&Self, &mut Context<'_>) -> bool) -> bool {
        let waker = Waker::from(self.woken.clone());
        let passes = poll_fn(|cx| {
            for _ in 0..MAX_PASSES {
                self.woken.since_last_pass.store(false, SeqCst);
                while let Poll::Ready(Some(())) = self.background.poll_next_unpin(cx) {}
                let is_done = advance(self, cx);
                let has_adopted = self.take_adopted();
                if !has_adopted && (is_done || !self.woken.since_last_pass.load(SeqCst)) {
                    return Poll::Ready(is_done);
                }
            }
            cx.waker().wake_by_ref();
            Poll::Ready(false)
        });
        // If tokio's budget ran out midway, the remaining keys would only seem to be waiting.
        pin!(unconstrained(passes)).poll(&mut Context::from_waker(&waker)) == Poll::Ready(true)
    }

    fn start_calls(&mut self) {
        if let (None, Some((tier, _))) = (&self.store_round, &self.engine.shared) {
            self.store_round = self.batch.store.round(tier);
        }
        // A key that is still at the store may yet turn out to need the origin too.
        let is_due =
            self.store_round.is_none() || self.rounds_before_load >= MAX_ROUNDS_BEFORE_LOAD;
        if is_due && self.loading.is_none() {
            self.rounds_before_load = 0;
            self.loading = self.call_origin();
        }
    }

    fn call_origin(&mut self) -> Option<BoxFuture<'a, ()>> {
        let ((keys, deadlines), senders): ((Vec<_>, Vec<_>), Vec<_>) = self.wanted.0.take().unzip();
        // The call has as long as the key that has longest.
        let deadline = deadlines.into_iter().reduce(|one, other| Some(one?.max(other?)))?;
        let results =
            Deadline::scope(deadline, (self.load)(keys)).instrument(span::load(&self.engine.name));
        Some(Box::pin(async {
            for (sender, result) in senders.into_iter().zip(results.await) {
                _ = sender.send(result);
            }
        }))
    }
}

impl<K, V, T> Driver<'_, K, V, T> {
    /// Says whether there were any.
    fn take_adopted(&mut self) -> bool {
        let adopted = take(&mut *self.batch.adopted.lock());
        let were_any = !adopted.is_empty();
        for (kind, load) in adopted {
            self.kind = self.kind.max(kind);
            self.background.push(load);
        }
        were_any
    }
}

fn has_ended(call: &mut Option<BoxFuture<'_, ()>>, cx: &mut Context<'_>) -> bool {
    call.take_if(|call| call.as_mut().poll(cx).is_ready()).is_some()
}

/// A batch that has a caller. When it is dropped, loads that are worth finishing go on.
pub(in crate::policy::cache) struct Running<'a, K, V, T, Output> {
    fetches: FuturesUnordered<Indexed<Output>>,
    outputs: Vec<Option<Output>>,
    /// Taken only on drop.
    driver: Option<Driver<'a, K, V, T>>,
}

/// Nothing in it is pinned in place.
impl<K, V, T, Output> Unpin for Running<'_, K, V, T, Output> {}

impl<K, V, T, Output> Future for Running<'_, K, V, T, Output>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    T: Send + 'static,
{
    type Output = Vec<Output>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Vec<Output>> {
        let Self { fetches, outputs, driver } = &mut *self;
        let driver = driver.as_mut().expect("it is taken only on drop");
        let done = driver.poll_until(cx, |_, cx| {
            while let Poll::Ready(Some((index, output))) = fetches.poll_next_unpin(cx) {
                outputs[index] = Some(output);
            }
            fetches.is_empty()
        });
        done.map(|()| take(outputs).into_iter().flatten().collect())
    }
}

impl<K, V, T, Output> Drop for Running<'_, K, V, T, Output> {
    fn drop(&mut self) {
        // This hands their loads to the batch, which they hold in turn until the driver takes them.
        self.fetches.clear();
        let Some(mut driver) = self.driver.take() else { return };
        driver.take_adopted();
        if !panicking() {
            (driver.detach)(driver);
        }
    }
}

/// A key's future, with its position in the batch.
struct Indexed<Output>(usize, BoxFuture<'static, Output>);

impl<Output> Future for Indexed<Output> {
    type Output = (usize, Output);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.1.as_mut().poll(cx).map(|output| (self.0, output))
    }
}

/// Passes wake-ups on, and notes them. `FuturesUnordered` wakes itself when it stops early.
#[derive(Default)]
struct Woken {
    since_last_pass: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.since_last_pass.store(true, SeqCst);
        self.task.wake();
    }
}
