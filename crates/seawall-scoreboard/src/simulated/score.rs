//! The figures of one run, and what they must reach.

use std::{collections::HashMap, time::Duration};

use super::{
    best,
    callers::{Call, calls},
    scenario::Bound,
    simulation::{Results, Run},
};
use crate::row::{Figures, Row, percentile, share};

/// How far the defaults may be below no layer at all, and how near to the best they must come.
const TOLERATED_HARM: f64 = 0.01;
const SHARE_OF_BEST: f64 = 0.95;
/// The share of an outage's calls that may reach the origin.
const UNSPARED: f64 = 0.1;
const RECOVERY: Duration = Duration::from_secs(5);
/// Each hop rounds the time that is left up to a millisecond.
const ROUNDING: Duration = Duration::from_millis(5);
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

    pub(super) fn row(&self) -> Row {
        let Run { scenario, scale, protocol, seed } = self.run;
        let [nothing, guarded] = [&self.nothing, &self.guarded]
            .map(|results| Figures::of(&results.answers, results.origin_calls.len()));
        let shortfall = self.shortfall().map(|why| format!("{why}: {protocol:?}, seed {seed}"));
        Row { name: scenario.name, rate: scale.rate, nothing, guarded, best: self.best, shortfall }
    }

    fn shares(&self) -> [f64; 3] {
        [share(&self.nothing.answers), share(&self.guarded.answers), self.best]
    }

    /// By how much the share answered passes the nearer of its two bounds.
    pub(super) fn margin(&self) -> f64 {
        let [nothing, guarded, best] = self.shares();
        guarded - (nothing - TOLERATED_HARM).max(best * SHARE_OF_BEST)
    }

    pub(super) fn shortfall(&self) -> Option<String> {
        let [nothing, guarded, _] = self.shares();
        let is_harmful = guarded < nothing - TOLERATED_HARM;
        let share = if is_harmful { "worse than nothing" } else { "short of the best" };
        let share = (self.margin() < 0.0).then(|| share.to_owned());
        let bounds = self.run.scenario.bounds.iter().filter_map(|bound| self.miss(bound));
        share.into_iter().chain(bounds).reduce(|all, miss| format!("{all}; {miss}"))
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
                let reached = origin_calls.iter().filter(|call| is_in(call.route, call.moment));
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
                (answered < *least).then(|| format!("only {:.2}% answered", answered * 100.0))
            }
            Bound::RepeatsAtMost(most) => {
                let mut attempts = HashMap::<_, usize>::new();
                origin_calls.iter().for_each(|call| *attempts.entry(call.id).or_default() += 1);
                let worst = attempts.into_values().max().filter(|worst| worst > most);
                worst.map(|worst| format!("one call became {worst}"))
            }
            Bound::StopsInTime => {
                let overrun = Some(self.guarded.overrun).filter(|overrun| *overrun > ROUNDING);
                overrun.map(|overrun| format!("work went on for {overrun:?} after its caller"))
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

fn p99(times: impl Iterator<Item = Duration>) -> Option<Duration> {
    percentile(times, 99)
}
