//! One line of the scoreboard.

use std::{fmt, time::Duration};

pub(crate) const HEADING: &str = concat!(
    "                                            answered, %         origin calls          p99, ms\n",
    "scenario                       calls/s nothing defaults  best nothing defaults nothing defaults",
);

#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) rate: f64,
    pub(crate) nothing: Figures,
    pub(crate) guarded: Figures,
    /// The most that could have been answered, as a share.
    pub(crate) best: f64,
    /// The bound that it has missed, if any.
    pub(crate) shortfall: Option<String>,
}

/// What came of one side of a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Figures {
    pub(crate) answered: f64,
    origin_calls: usize,
    p99: Option<Duration>,
}

impl Figures {
    /// Takes how long each call's answer took, if it had one in time.
    pub(crate) fn of(answers: &[Option<Duration>], origin_calls: usize) -> Self {
        let p99 = percentile(answers.iter().flatten().copied(), 99);
        Self { answered: share(answers), origin_calls, p99 }
    }
}

pub(crate) fn share(answers: &[Option<Duration>]) -> f64 {
    answers.iter().flatten().count() as f64 / answers.len() as f64
}

pub(crate) fn percentile(times: impl Iterator<Item = Duration>, rank: usize) -> Option<Duration> {
    let mut times: Vec<_> = times.collect();
    times.sort();
    times.get(times.len() * rank / 100).copied()
}

impl Row {
    /// The shares answered with nothing, with the defaults and at best.
    pub(crate) fn shares(&self) -> [f64; 3] {
        [self.nothing.answered, self.guarded.answered, self.best]
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, rate, nothing, guarded, shortfall, .. } = self;
        let [without, with, best] = self.shares().map(|share| share * 100.0);
        write!(f, "{name:<30} {rate:>7} {without:>7.1} {with:>8.1} {best:>5.1}")?;
        write!(f, " {:>7} {:>8}", nothing.origin_calls, guarded.origin_calls)?;
        let [without, with] = [nothing, guarded]
            .map(|side| side.p99.map_or("-".into(), |time| time.as_millis().to_string()));
        write!(f, " {without:>7} {with:>8}")?;
        shortfall.iter().try_for_each(|why| write!(f, "  {why}"))
    }
}
