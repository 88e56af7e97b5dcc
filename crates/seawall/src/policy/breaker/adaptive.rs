//! When a breaker with no thresholds opens, and whom it then refuses.
//!
//! It opens on a run of failures that is far longer than the runs that it is used to, so a service that
//! still answers some calls is never shut off. The same rule shuts out one target while others succeed.

use std::{collections::VecDeque, time::Duration};

use seawall_core::protocol::Subject;
use tokio::time::Instant;

use super::pacer::Pacer;

/// The shortest run of failures that opens a circuit.
const LEAST_RUN: f64 = 10.0;
/// A run must also be this many times the mean. By chance, about one in 100,000 is.
const TIMES_THE_MEAN: f64 = 12.0;
/// How much each run moves the mean.
const WEIGHT: f64 = 1.0 / 8.0;
const NEGLIGIBLE_MEAN: f64 = 0.05;
/// Failures for more callers, targets or resources than this are taken to be everyone's.
const MAX_SUSPECTS: usize = 8;
const MAX_SOUND: usize = 16;
const MAX_TARGETS: usize = 64;
const TARGET_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    service: FailureRun,
    /// The targets that have failed lately.
    targets: Vec<TargetRun>,
    /// The targets whose latest call succeeded, of those that were called while others failed.
    sound: VecDeque<u32>,
    successes: u64,
}

#[derive(Debug)]
struct TargetRun {
    id: u32,
    run: FailureRun,
    /// The service's count of successes when the run began.
    began_at: u64,
    last_failure: Instant,
    /// Present while it is shut out.
    pacer: Option<Pacer>,
    /// Whether it has refused a call since it was shut out.
    has_refused: bool,
}

/// The failures since the last success.
#[derive(Debug, Default)]
struct FailureRun {
    length: u32,
    began: Option<Instant>,
    mean_length: f64,
    callers: Suspects,
    targets: Suspects,
    resources: Suspects,
    has_failed_health: bool,
}

#[derive(Debug, Default)]
struct Suspects(Vec<u32>);

impl Suspects {
    fn add(&mut self, id: u32) {
        if !self.include(id) {
            self.0.push(id);
        }
    }

    fn include(&self, id: u32) -> bool {
        self.0.len() > MAX_SUSPECTS || self.0.contains(&id)
    }
}

impl FailureRun {
    fn limit(&self) -> f64 {
        LEAST_RUN + TIMES_THE_MEAN * self.mean_length
    }

    /// Whether the run is now too long to be chance.
    fn fail(&mut self, subject: Subject, now: Instant) -> bool {
        self.began.get_or_insert(now);
        self.length = self.length.saturating_add(1);
        self.has_failed_health |= subject.is_health_check;
        self.callers.add(subject.caller);
        self.targets.add(subject.target);
        self.resources.add(subject.resource);
        f64::from(self.length) >= self.limit()
    }

    fn pacer(&self, now: Instant) -> Pacer {
        Pacer::new(self.began.map(|began| (now - began) / self.length), now)
    }

    fn succeed(&mut self) {
        // One long outage must not hide the next.
        let length = f64::from(self.length).min(2.0 * self.limit());
        let mean = self.mean_length + (length - self.mean_length) * WEIGHT;
        *self = Self {
            mean_length: if mean < NEGLIGIBLE_MEAN { 0.0 } else { mean },
            ..Self::default()
        };
    }

    fn suspects(&self, subject: Subject) -> bool {
        self.callers.include(subject.caller)
            && self.targets.include(subject.target)
            && self.resources.include(subject.resource)
    }

    fn is_spotless(&self) -> bool {
        self.length == 0 && self.mean_length == 0.0
    }
}

impl Adaptive {
    /// Whether the whole circuit should open.
    pub(super) fn fail(&mut self, subject: Option<Subject>, now: Instant) -> bool {
        self.sound.retain(|target| subject.is_some_and(|subject| subject.target != *target));
        if self.service.fail(subject.unwrap_or_default(), now) {
            // Targets that each waited for a probe of their own would slow the recovery.
            self.targets.clear();
            return true;
        }
        if let Some(subject) = subject {
            self.fail_target(subject, now);
        }
        false
    }

    /// For the whole circuit, when it opens.
    pub(super) fn pacer(&self, now: Instant) -> Pacer {
        self.service.pacer(now)
    }

    fn fail_target(&mut self, subject: Subject, now: Instant) {
        let successes = self.successes;
        let index = self
            .targets
            .iter()
            .position(|target| target.id == subject.target)
            .unwrap_or_else(|| {
                if self.targets.len() == MAX_TARGETS {
                    self.targets
                        .sort_by_key(|target| (target.pacer.is_none(), now - target.last_failure));
                    self.targets.pop();
                }
                let (id, run) = (subject.target, FailureRun::default());
                self.targets.push(TargetRun {
                    id,
                    run,
                    began_at: successes,
                    last_failure: now,
                    pacer: None,
                    has_refused: false,
                });
                self.targets.len() - 1
            });
        let target = &mut self.targets[index];
        if target.run.length == 0 {
            target.began_at = successes;
        }
        target.last_failure = now;
        if target.run.fail(subject, now) && successes > target.began_at {
            target.pacer.get_or_insert_with(|| target.run.pacer(now));
        }
    }

    pub(super) fn succeed(&mut self, subject: Option<Subject>, now: Instant) {
        self.successes += 1;
        self.service.succeed();
        if let Some(subject) = subject.filter(|subject| !self.sound.contains(&subject.target)) {
            self.sound.truncate(MAX_SOUND - 1);
            self.sound.push_front(subject.target);
        }
        self.targets.retain_mut(|target| {
            if subject.is_some_and(|subject| subject.target == target.id) {
                target.run.succeed();
                (target.pacer, target.has_refused) = (None, false);
            }
            !target.run.is_spotless() && now - target.last_failure < TARGET_KEPT_FOR
        });
    }

    /// Whether the failures that opened the circuit say anything about this call. If it was opened
    /// by something else, every call is a suspect.
    pub(super) fn suspects(&self, subject: Option<Subject>) -> bool {
        self.service.length == 0
            || subject.is_none_or(|subject| {
                let is_sound = (subject.is_health_check && !self.service.has_failed_health)
                    || self.sound.contains(&subject.target);
                self.service.suspects(subject) && !is_sound
            })
    }

    /// For a closed circuit: the pacer of the call's target, if that is shut out.
    pub(super) fn pacer_for(&mut self, subject: Option<Subject>) -> Option<&mut Pacer> {
        let subject = subject?;
        let is_suspect =
            |target: &&mut TargetRun| target.id == subject.target && target.run.suspects(subject);
        self.targets.iter_mut().find(is_suspect)?.pacer.as_mut()
    }

    /// Whether the call's target is shut out, and this is the first time that it is asked since.
    pub(super) fn is_first_refusal(&mut self, subject: Subject) -> bool {
        let is_it = |target: &&mut TargetRun| target.id == subject.target && target.pacer.is_some();
        let target = self.targets.iter_mut().find(is_it);
        target.is_some_and(|target| !std::mem::replace(&mut target.has_refused, true))
    }

    /// How many targets are shut out.
    pub(super) fn open_targets(&self) -> usize {
        self.targets.iter().filter(|target| target.pacer.is_some()).count()
    }

    /// Whether one more success would change nothing.
    pub(super) fn is_spotless(&self) -> bool {
        self.service.is_spotless() && self.targets.is_empty()
    }
}
