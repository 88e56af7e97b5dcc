//! The figures of one run, and what they must reach.

use std::{fmt, time::Duration};

use super::{
    best,
    callers::{Call, calls},
    scenario::Bound,
    simulation::{Results, Run},
};

pub(super) const HEADING: &str = concat!(
    "                                            answered, %         origin calls          p99, ms\n",
    "scenario                       calls/s nothing defaults  best nothing defaults nothing defaults",
);

/// How far the defaults may be below no layer at all, and how near to the best they must come.
const TOLERATED_HARM: f64 = 0.01;
const SHARE_OF_BEST: f64 = 0.95;
/// The share of an outage's calls that may reach the origin.
const UNSPARED: f64 = 0.1;
const RECOVERY: Duration = Duration::from_secs(5);
/// Below this rate, an origin that answers cannot both be spared and be probed that often.
const RATE_FOR_BOTH: f64 = 4.0;

#[derive(Debug)]
pub(super) struct Score<'a> {
    pub(super) run: Run<'a>,
    calls: Vec<Call>,
    nothing: Results,
    guarded: Results,
    best: f64,
}

impl<'a> Score<'a> {
    pub(super) fn of(run: Run<'a>, config: &str) -> Self {
        let calls = calls(run);
        let (nothing, guarded) = (run.simulate(&calls, None), run.simulate(&calls, Some(config)));
        Self { run, nothing, guarded, best: best::share(run, &calls), calls }
    }

    /// The shares answered with nothing, with the defaults and at best.
    pub(super) fn shares(&self) -> [f64; 3] {
        [share(&self.nothing.answers), share(&self.guarded.answers), self.best]
    }

    /// By how much the share answered passes the nearer of its two bounds.
    pub(super) fn margin(&self) -> f64 {
        let [nothing, guarded, best] = self.shares();
        guarded - (nothing - TOLERATED_HARM).max(best * SHARE_OF_BEST)
    }

    pub(super) fn shortfall(&self) -> Option<String> {
        let [nothing, guarded, _] = self.shares();
        if self.margin() < 0.0 {
            return Some(
                if guarded < nothing - TOLERATED_HARM {
                    "worse than nothing"
                } else {
                    "short of the best"
                }
                .into(),
            );
        }
        self.run.scenario.bounds.iter().find_map(|bound| self.miss(bound))
    }

    fn miss(&self, bound: &Bound) -> Option<String> {
        let (length, origin_calls) = (self.run.scale.length, &self.guarded.origin_calls);
        match bound {
            Bound::Spares(down, during) => {
                let is_in = |route, moment| {
                    down.is_none_or(|down| down == route) && during.contains(&moment)
                };
                let made = self
                    .calls
                    .iter()
                    .filter(|call| is_in(call.route, call.due.div_duration_f64(length)));
                let reached = origin_calls.iter().filter(|(route, moment)| is_in(*route, *moment));
                let unspared = reached.count() as f64 / made.count() as f64;
                (unspared > UNSPARED)
                    .then(|| format!("origin not spared, {:.0}% reach it", unspared * 100.0))
            }
            Bound::Recovers(moment) => {
                let is_spared =
                    self.run.scenario.bounds.iter().any(|bound| matches!(bound, Bound::Spares(..)));
                let end = length.mul_f64(*moment);
                let refused = self
                    .scored()
                    .filter(|(call, _)| call.due >= end)
                    .take_while(|(_, answer)| answer.is_none());
                let late =
                    refused.last().map(|(call, _)| call.due - end).filter(|late| *late > RECOVERY);
                late.filter(|_| !is_spared || self.run.scale.rate >= RATE_FOR_BOTH)
                    .map(|late| format!("still refused after {late:?}"))
            }
            Bound::Quick(during) => {
                let settled = || {
                    self.scored()
                        .filter(|(call, _)| during.contains(&call.due.div_duration_f64(length)))
                };
                let (unloaded, loaded) = (
                    p99(settled().map(|(call, _)| call.work)),
                    p99(settled().filter_map(|(_, answer)| answer)),
                );
                (loaded > unloaded.map(|time| time * 2))
                    .then(|| format!("p99 of {loaded:?}, against {unloaded:?} unloaded"))
            }
            Bound::Answers(least, (moment, after)) => {
                let later =
                    self.scored().filter(|(call, _)| call.due >= length.mul_f64(*moment) + *after);
                let answered = share(&later.map(|(_, answer)| answer).collect::<Vec<_>>());
                (answered < *least).then(|| format!("only {:.1}% answered", answered * 100.0))
            }
            Bound::ShedsAtMost(most) => {
                let served = self.guarded.answers.iter().flatten().count() as f64;
                let shed = (origin_calls.len() as f64 - served) / served;
                (shed > *most).then(|| format!("{shed:.2} shed for each served"))
            }
        }
    }

    fn scored(&self) -> impl Iterator<Item = (&Call, Option<Duration>)> {
        self.calls.iter().filter(|call| call.is_scored).zip(self.guarded.answers.iter().copied())
    }
}

fn share(answers: &[Option<Duration>]) -> f64 {
    answers.iter().flatten().count() as f64 / answers.len() as f64
}

fn p99(times: impl Iterator<Item = Duration>) -> Option<Duration> {
    let mut times: Vec<_> = times.collect();
    times.sort();
    times.get(times.len() * 99 / 100).copied()
}

impl fmt::Display for Score<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { run: Run { scenario, scale, protocol, seed }, nothing, guarded, .. } = self;
        let [without, with, best] = self.shares().map(|share| share * 100.0);
        write!(
            f,
            "{:<30} {:>7} {without:>7.1} {with:>8.1} {best:>5.1}",
            scenario.name, scale.rate
        )?;
        write!(f, " {:>7} {:>8}", nothing.origin_calls.len(), guarded.origin_calls.len())?;
        let [without, with] = [nothing, guarded].map(|results| {
            p99(results.answers.iter().flatten().copied())
                .map_or("-".into(), |time| time.as_millis().to_string())
        });
        write!(f, " {without:>7} {with:>8}")?;
        self.shortfall().map_or(Ok(()), |why| write!(f, "  {why}: {protocol:?}, seed {seed}"))
    }
}
