//! The scenarios.

use std::{ops::Range, time::Duration};

use super::scenario::{
    Bound::{self, *},
    Fault, Flow,
    Route::{self, *},
    Scenario, Span, StackKind,
    Trouble::{self, *},
    Volume,
};

const ALWAYS: Span = 0.0..2.0;
const MIDDLE: Span = 0.2..0.8;
const SETTLED: Span = 0.3..0.8;
const LATER: Span = 0.2..2.0;
const ALL: Range<usize> = 0..usize::MAX;
const ALL_ANSWERED: Bound = Answers(1.0, (0.0, Duration::ZERO));

pub(super) fn all() -> Vec<Scenario> {
    [healthy(), one_part(), shedding(), overload(), servers(), tiers(), outages(), cached()]
        .concat()
}

#[rustfmt::skip]
fn healthy() -> Vec<Scenario> {
    vec![
        on(3, "healthy", [flow(Item, 0.8), flow(Order, 0.2)]).within(ALL_ANSWERED),
        on(3, "bursts", [Flow { burst: 200, ..flow(Item, 1.0) }]).within(ALL_ANSWERED),
        on(3, "mixed latencies", [Flow { work: 0.2, ..flow(Item, 0.9) }, Flow { work: 3.0, ..flow(Report, 0.1) }]).within(ALL_ANSWERED),
        on(3, "a long tail", [Flow { has_long_tail: true, work: 0.8, patience: 3.0, ..flow(Item, 1.0) }]).within(ALL_ANSWERED),
        on(3, "calls get slower", [Flow { patience: 2.0, ..flow(Item, 1.0) }]).fault(ALL, MIDDLE, Slower(4.0)),
        on(3, "calls of many seconds", [Flow { volume: Volume::Calls(3000), patience: 20.0, ..flow(Item, 0.0) }])
            .fault(ALL, ALWAYS, Slow(2.5)).within(ALL_ANSWERED),
        on(1, "one hot URL", [Flow { urls: Some(1), ..flow(Item, 1.0) }]),
        on(3, "impatient callers", [flow(Item, 0.3), Flow { patience: 0.1, ..rogue(Report, 0.7) }])
            .fault_of(Report, ALWAYS, Slow(0.5)),
        on(1, "a pause", [flow(Item, 1.0)]).fault(ALL, 0.5..0.51, Paused),
        on(3, "a few errors", [flow(Item, 0.8), flow(Order, 0.2)]).fault(ALL, ALWAYS, Fails(500, 0.02)),
        on(3, "quiet streams", [Flow { volume: Volume::Calls(40), burst: 40, ..flow(Feed, 0.0) }, Flow { volume: Volume::Calls(40), ..flow(Item, 0.0) }]),
        on(3, "a rolling restart", [flow(Order, 1.0)])
            .fault(0..1, 0.1..0.2, Restarting).fault(1..2, 0.2..0.3, Restarting).fault(2..3, 0.3..0.4, Restarting),
    ]
}

#[rustfmt::skip]
fn one_part() -> Vec<Scenario> {
    let (reads, mixed) = (|| [flow(Item, 1.0)], || [flow(Item, 0.7), flow(Order, 0.3)]);
    let streams = Flow { volume: Volume::Calls(36), during: 0.0..0.1, ..rogue(Watch, 0.0) };
    vec![
        on(2, "one of two dies", reads()).fault(0..1, LATER, Dead),
        on(3, "one dies under streams", [flow(Item, 1.0), streams]).fault(0..1, LATER, Dead),
        on(10, "seven of ten die", mixed()).fault(0..7, MIDDLE, Dead),
        on(3, "one fails", mixed()).fault(0..1, MIDDLE, Fails(500, 1.0)),
        on(3, "two of three fail", mixed()).fault(0..2, MIDDLE, Fails(500, 1.0)),
        on(3, "one is flaky", mixed()).fault(0..1, LATER, Fails(500, 0.5)),
        on(3, "one hangs", reads()).fault(0..1, LATER, Hangs),
        on(3, "one hangs from the start", reads()).fault(0..1, ALWAYS, Hangs),
        on(2, "one stalls in the body", reads()).fault(0..1, LATER, Stalls),
        on(3, "one is slow", reads()).fault(0..1, LATER, Slow(1.8)),
        on(3, "one sheds with 503", reads()).fault(0..1, LATER, Sheds(503, 0.05)),
        on(3, "one sheds with 429", reads()).fault(0..1, LATER, Sheds(429, 0.05)),
        on(1, "one caller, one bad URL", [flow(Item, 0.3), Flow { urls: Some(1), ..rogue(Report, 0.7) }])
            .fault_of(Report, ALWAYS, Fails(500, 1.0)),
        on(3, "one caller floods a quiet site", [flow(Item, 0.02), Flow { burst: 50, ..rogue(Report, 1.0) }])
            .fault_of(Report, LATER, Fails(500, 1.0)),
        on(3, "a bad URL behind a proxy", [Flow { callers: 1..2, ..flow(Item, 0.1) }, Flow { burst: 50, ..rogue(Report, 1.0) }])
            .fault_of(Report, LATER, Fails(500, 1.0)),
        on(3, "a bad URL on busy replicas", [flow(Item, 2.0), Flow { burst: 20, ..rogue(Report, 1.0) }])
            .fault_of(Report, ALWAYS, Fails(500, 1.0)).fault(ALL, ALWAYS, Queues),
        on(1, "an unknown method", [flow(Item, 0.1), Flow { burst: 4, ..rogue(Report, 0.9) }])
            .fault_of(Report, ALWAYS, Fails(501, 1.0)),
        on(3, "one route fails", [flow(Item, 0.3), flow(Report, 0.7)])
            .fault_of(Report, MIDDLE, Fails(500, 1.0)).sparing(Some(Report), MIDDLE),
        on(3, "one route hangs", [flow(Item, 0.3), flow(Report, 0.7)]).fault_of(Report, MIDDLE, Hangs),
    ]
}

#[rustfmt::skip]
fn shedding() -> Vec<Scenario> {
    vec![
        on(1, "a third is served", [flow(Item, 1.0)]).fault(ALL, LATER, Sheds(503, 0.33)),
        on(3, "a tenth is served", [flow(Item, 1.0)]).fault(ALL, LATER, Sheds(503, 0.033)),
        on(1, "throttled", [Flow { callers: 1..2, ..flow(Item, 1.0) }]).fault(ALL, ALWAYS, Sheds(429, 0.33)).within(ShedsAtMost(550.0 / 1500.0)),
        on(1, "writes are shed", [flow(Order, 1.0)]).fault(ALL, ALWAYS, Sheds(503, 0.33)).within(ShedsAtMost(550.0 / 1500.0)),
        on(1, "half are shed at random", [flow(Order, 1.0)]).fault(ALL, LATER, Fails(503, 0.5)),
        on(1, "one route is throttled", [flow(Item, 0.3), rogue(Report, 0.7)]).fault_of(Report, ALWAYS, Sheds(429, 0.1)).within(ALL_ANSWERED),
        on(1, "half of writes fail", [flow(Order, 1.0)]).fault(ALL, LATER, Fails(500, 0.5)),
        on(3, "nine in ten fail", [flow(Order, 1.0)]).fault(ALL, LATER, Fails(500, 0.9)),
    ]
}

#[rustfmt::skip]
fn overload() -> Vec<Scenario> {
    let spike = |name, load: f64, trouble| {
        on(1, name, [flow(Item, 0.5), Flow { during: MIDDLE, ..flow(Item, load - 0.5) }]).fault(ALL, ALWAYS, trouble)
            .within(Answers(0.99, (MIDDLE.end, Duration::from_secs(2))))
    };
    let busy = |name, flows: &[Flow]| on(1, name, flows).fault(ALL, ALWAYS, Queues);
    let burst = Flow { volume: Volume::Seconds(10.0), burst: u32::MAX, during: 0.1..0.2, patience: 300.0, ..flow(Item, 0.0) };
    let patient = Flow { patience: 300.0, ..flow(Item, 0.3) };
    let feeds = Flow { volume: Volume::Calls(1100), burst: 100, ..rogue(Feed, 0.0) };
    let uploads = Flow { volume: Volume::Calls(1100), burst: 100, during: 0.1..0.2, patience: 300.0, ..rogue(Upload, 0.0) };
    vec![
        spike("a little too much", 1.3, Queues),
        spike("three times the load", 3.0, Queues).within(Quick(SETTLED)),
        spike("ten times the load", 10.0, Queues).within(Quick(SETTLED)),
        spike("work that cannot be cancelled", 3.0, QueuesForGood).within(Quick(SETTLED)),
        busy("overloaded from the start", &[flow(Item, 3.0)]).within(Quick(SETTLED)),
        busy("ten seconds' calls at once", &[patient, burst]),
        busy("a noisy caller", &[Flow { callers: 2..11, during: 0.1..1.0, ..flow(Item, 0.3) }, rogue(Item, 10.0)])
            .within(Answers(0.99, (0.0, Duration::ZERO))),
        busy("one caller alone", &[Flow { callers: 1..2, ..flow(Item, 3.0) }]),
        busy("overload under long polls", &[flow(Item, 3.0), feeds]),
        busy("a long queue", &[flow(Item, 2.0)]).behind(StackKind::Fixed),
        busy("our own queue", &[Flow { patience: 3.0, ..flow(Item, 3.0) }]).behind(StackKind::FixedWithTimes),
        // With less patience, chance alone would cost any stack 5% of callers at the lowest rate.
        busy("nearly full", &[Flow { patience: 1.5, ..flow(Item, 0.9) }]),
        busy("slow uploads", &[Flow { patience: 3.0, ..flow(Item, 0.3) }, uploads]).within(Answers(0.99, (0.0, Duration::ZERO))),
    ]
}

#[rustfmt::skip]
fn servers() -> Vec<Scenario> {
    let server = |name, flows: &[Flow]| on(1, name, flows).behind(StackKind::Server);
    let busy = |name, flows: &[Flow]| server(name, flows).fault(ALL, ALWAYS, Queues);
    let patient = Flow { patience: 30.0, ..flow(Item, 0.3) };
    let long_burst = Flow { volume: Volume::Seconds(4.0), during: 0.5..0.52, ..patient.clone() };
    let (before, after) = (Flow { during: 0.0..0.2, ..flow(Item, 0.5) }, Flow { during: LATER.start..1.0, ..flow(Item, 0.5) });
    let polls = Flow { volume: Volume::Calls(72), ..rogue(Feed, 0.0) };
    let hanging = Flow { during: MIDDLE, is_scored: false, ..flow(Report, 0.03) };
    vec![
        server("a healthy server", &[flow(Item, 0.5), Flow { burst: 50, has_long_tail: true, patience: 9.0, ..flow(Report, 0.5) }]).within(ALL_ANSWERED),
        busy("a server's long burst", &[patient, long_burst]).within(ALL_ANSWERED),
        busy("a server at thrice its load", &[before.clone(), Flow { volume: Volume::Load(3.0), ..after.clone() }]).within(Quick(SETTLED)),
        busy("a server's work gets slower", &[before, Flow { work: 3.0, patience: 3.0, ..after }]),
        busy("a server with long polls", &[Flow { during: 0.0..0.5, ..flow(Item, 0.8) }, Flow { during: 0.5..1.0, ..flow(Item, 1.3) }, polls]),
        server("hung calls hold the workers", &[flow(Item, 0.3), hanging]).fault_of(Report, ALWAYS, HoldsWorkers).fault(ALL, ALWAYS, Queues),
    ]
}

#[rustfmt::skip]
fn tiers() -> Vec<Scenario> {
    let tiers = |name| on(1, name, [flow(Item, 1.0)]).behind(StackKind::ThreeTiers);
    vec![
        tiers("three tiers fail").fault(ALL, MIDDLE, Fails(500, 1.0)).within(RepeatsAtMost(3)),
        tiers("three tiers hang").fault(ALL, MIDDLE, Hangs).within(StopsInTime),
    ]
}

#[rustfmt::skip]
fn outages() -> Vec<Scenario> {
    let mixed = || [flow(Item, 0.5), flow(Report, 0.3), flow(Order, 0.2)];
    let outage = |replicas, name, trouble| on(replicas, name, mixed()).fault(ALL, MIDDLE, trouble).sparing(None, MIDDLE).within(Recovers(MIDDLE.end));
    vec![
        on(3, "all die", mixed()).fault(ALL, MIDDLE, Dead).within(Recovers(MIDDLE.end)),
        outage(3, "all fail", Fails(500, 1.0)),
        outage(1, "the only one fails", Fails(503, 1.0)),
        outage(3, "all hang", Hangs),
        on(1, "it fails its one caller", [Flow { callers: 1..2, ..flow(Item, 1.0) }])
            .fault(ALL, MIDDLE, Fails(500, 1.0)).sparing(None, MIDDLE),
        on(3, "all fail and one returns", mixed()).fault(0..1, 0.2..0.5, Fails(500, 1.0)).fault(1..3, LATER, Fails(500, 1.0)),
        on(1, "three short outages", mixed())
            .fault(ALL, 0.2..0.22, Fails(500, 1.0)).fault(ALL, 0.3..0.32, Dead).fault(ALL, 0.4..0.42, Fails(503, 1.0)),
    ]
}

#[rustfmt::skip]
fn cached() -> Vec<Scenario> {
    let pages = |urls| [Flow { urls: Some(urls), ..flow(Page, 1.0) }];
    vec![
        on(1, "a page outlasts its callers", pages(1)).fault(ALL, ALWAYS, Slow(1.5)),
        on(1, "a page trickles", pages(1)).fault(ALL, ALWAYS, Trickles(0.7)),
        on(1, "pages stall", pages(10)).fault(ALL, MIDDLE, Stalls),
        on(1, "pages hang", pages(10)).fault(ALL, MIDDLE, Hangs),
        on(1, "pages are throttled", pages(10)).fault(ALL, MIDDLE, Fails(429, 1.0)),
        on(3, "pages fail", pages(10)).fault(ALL, MIDDLE, Fails(500, 1.0)).sparing(None, MIDDLE),
    ]
}

fn on(replicas: usize, name: &'static str, flows: impl Into<Vec<Flow>>) -> Scenario {
    Scenario {
        name,
        replicas,
        flows: flows.into(),
        faults: Vec::new(),
        bounds: Vec::new(),
        stack: StackKind::Client,
    }
}

/// Fifty callers.
fn flow(route: Route, load: f64) -> Flow {
    Flow {
        route,
        volume: Volume::Load(load),
        during: 0.0..1.0,
        burst: 1,
        callers: 2..52,
        urls: None,
        work: 1.0,
        patience: 1.0,
        has_long_tail: false,
        is_scored: true,
    }
}

/// One more caller, whose own answers do not count.
fn rogue(route: Route, load: f64) -> Flow {
    Flow { callers: 1..2, is_scored: false, ..flow(route, load) }
}

impl Scenario {
    fn fault(mut self, replicas: Range<usize>, during: Span, trouble: Trouble) -> Self {
        self.faults.push(Fault { replicas, route: None, during, trouble });
        self
    }

    fn fault_of(mut self, route: Route, during: Span, trouble: Trouble) -> Self {
        self.faults.push(Fault { replicas: ALL, route: Some(route), during, trouble });
        self
    }

    fn behind(self, stack: StackKind) -> Self {
        Self { stack, ..self }
    }

    fn sparing(self, route: Option<Route>, during: Span) -> Self {
        self.within(Spares(route, during))
    }

    fn within(mut self, bound: Bound) -> Self {
        self.bounds.push(bound);
        self
    }
}
