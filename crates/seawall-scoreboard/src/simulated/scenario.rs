//! What a scenario is made of. Loads and times are relative, so that it can run at any scale.

use std::{ops::Range, time::Duration};

#[derive(Debug)]
pub(super) struct Scale {
    /// Calls a second, at a load of 1.
    pub(super) rate: f64,
    /// The mean time that a healthy replica takes.
    pub(super) latency: Duration,
    /// How long callers wait.
    pub(super) patience: Duration,
    pub(super) length: Duration,
}

pub(super) const SCALES: [Scale; 3] = [
    Scale { rate: 1.0, latency: ms(2000), patience: ms(10_000), length: ms(3_600_000) },
    Scale { rate: 100.0, latency: ms(50), patience: ms(1000), length: ms(120_000) },
    Scale { rate: 2000.0, latency: ms(1), patience: ms(300), length: ms(20_000) },
];

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    Grpc,
}

/// A part of the run, where 0 is its start and 1 its end.
pub(super) type Span = Range<f64>;

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) name: &'static str,
    pub(super) replicas: usize,
    pub(super) flows: Vec<Flow>,
    pub(super) faults: Vec<Fault>,
    /// What it must reach besides its share of answers.
    pub(super) bounds: Vec<Bound>,
    pub(super) stack: StackKind,
}

#[derive(Clone, Debug)]
pub(super) enum Bound {
    /// At most a tenth of the calls for this route, or for any, reach the origin in this span.
    Spares(Option<Route>, Span),
    /// No call that comes 5 s after this moment finds the circuit still waiting to probe.
    Recovers(f64),
    /// In this span, p99 is at most twice that of an origin with no load.
    Quick(Span),
    /// At least this share of the calls is answered, from this moment and this long after it.
    Answers(f64, (f64, Duration)),
    /// The origin has at most this many calls to shed for each that it serves.
    ShedsAtMost(f64),
    /// No call reaches the origin more often than this.
    RepeatsAtMost(usize),
    /// The origin works on no call once its first caller's time is up.
    StopsInTime,
}

/// What stands between the callers and the replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StackKind {
    /// The policies of `Stack::client()`, with a cache.
    Client,
    /// Those of `Stack::server()`.
    Server,
    /// Three services in a row, each with those of `Stack::client()`. None sees its caller leave.
    ThreeTiers,
    /// A client's, whose bulkhead has as many permits as the origin has workers, and a long queue.
    Fixed,
    /// The same, where calls wait in order for a set time, and have a set time to be answered in.
    FixedWithTimes,
}

/// One kind of call, arriving at random.
#[derive(Clone, Debug)]
pub(super) struct Flow {
    pub(super) route: Route,
    pub(super) volume: Volume,
    pub(super) during: Span,
    /// How many calls arrive together.
    pub(super) burst: u32,
    /// The last byte of each caller's address.
    pub(super) callers: Range<u8>,
    /// How many URLs it asks for, if they repeat.
    pub(super) urls: Option<u32>,
    /// In multiples of the scale's latency and patience.
    pub(super) work: f64,
    pub(super) patience: f64,
    /// Whether its calls' times are spread exponentially, in place of evenly round their mean.
    pub(super) has_long_tail: bool,
    /// Whether its callers count. Those who cause the trouble do not.
    pub(super) is_scored: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Volume {
    /// In multiples of the scale's rate.
    Load(f64),
    /// So many in all, at any scale.
    Calls(u32),
    /// As many as a load of 1 brings in so many seconds.
    Seconds(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// A read that may not be stored.
    Item,
    /// Another such read.
    Report,
    /// A read that may be stored, and is fresh for a twentieth of the run.
    Page,
    /// A write.
    Order,
    /// A stream that lasts until the run ends, and that its caller opens again if it breaks.
    Watch,
    /// A stream that says nothing for 45 s. Over gRPC, not even its head comes until then.
    Feed,
    /// A write whose body takes 45 s to arrive.
    Upload,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) replicas: Range<usize>,
    /// `None` is every route.
    pub(super) route: Option<Route>,
    pub(super) during: Span,
    pub(super) trouble: Trouble,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trouble {
    /// It refuses connections, and its calls in flight break.
    Dead,
    /// It refuses connections, but finishes its calls.
    Restarting,
    /// It gives this status at once, to this share of calls.
    Fails(u16, f64),
    Hangs,
    /// Calls take this many times as long as usual.
    Slower(f64),
    /// Calls take this many times the scale's patience.
    Slow(f64),
    /// The same, but the head comes at once and the body has no stated length.
    Trickles(f64),
    /// It sends a head and half of the body.
    Stalls,
    /// It does nothing until the fault ends.
    Paused,
    /// It serves this load, and gives the rest this status at once.
    Sheds(u16, f64),
    /// It has the workers for a load of 1, and other calls wait in order.
    Queues,
    /// The same, but it goes on with calls whose callers have left.
    QueuesForGood,
    /// Calls wait for those workers, and then keep them until their callers leave.
    HoldsWorkers,
}

impl Scale {
    /// Enough for a load of 1.
    pub(super) fn workers(&self) -> usize {
        (self.rate * self.latency.as_secs_f64()).round() as usize
    }
}

impl Scenario {
    /// The trouble that a replica has with a route at a moment of the run.
    pub(super) fn fault_at(&self, replica: usize, route: Route, moment: f64) -> Option<&Fault> {
        self.faults.iter().find(|fault| {
            fault.replicas.contains(&replica)
                && fault.route.is_none_or(|own| own == route)
                && fault.during.contains(&moment)
        })
    }
}
