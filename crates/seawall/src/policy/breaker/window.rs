//! The recent calls over which a breaker measures its rates.

use std::{collections::VecDeque, time::Duration};

use seawall_core::settings::{Unit, text};
use serde_json::Value;
use tokio::time::Instant;

use crate::util::time::after;

/// A time window forgets calls in this many steps.
const STEPS: u32 = 10;

/// Which calls count towards a breaker's rates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// The latest so many.
    Calls(u32),
    /// Those that ended within this time. They are forgotten a tenth of it at a time.
    Time(Duration),
}

impl Unit for Window {
    const EXPECTED: &str = r#"a number of calls or a time, such as "100 calls" or "30s""#;

    fn read(value: &Value) -> Option<Self> {
        match text(value)?.strip_suffix("calls") {
            Some(count) => count.trim().parse().ok().map(Self::Calls),
            None => Duration::read(value).map(Self::Time),
        }
    }

    fn write(&self) -> Value {
        match self {
            Self::Calls(count) => format!("{count} calls").into(),
            Self::Time(span) => span.write(),
        }
    }
}

/// How one call went.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) failed: bool,
    pub(super) slow: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub(super) calls: u64,
    pub(super) failed: u64,
    pub(super) slow: u64,
}

impl Tally {
    fn add(&mut self, sample: Sample) {
        self.calls += 1;
        self.failed += u64::from(sample.failed);
        self.slow += u64::from(sample.slow);
    }

    fn remove(&mut self, old: Self) {
        self.calls -= old.calls;
        self.failed -= old.failed;
        self.slow -= old.slow;
    }
}

#[derive(Debug)]
pub(super) struct History {
    total: Tally,
    recent: Recent,
}

#[derive(Debug)]
enum Recent {
    Calls { size: usize, samples: VecDeque<Sample> },
    Time { span: Duration, steps: VecDeque<(Instant, Tally)> },
}

impl History {
    pub(super) fn new(window: Window) -> Self {
        let recent = match window {
            Window::Calls(size) => Recent::Calls { size: size as usize, samples: VecDeque::new() },
            Window::Time(span) => Recent::Time { span, steps: VecDeque::new() },
        };
        Self { total: Tally::default(), recent }
    }

    /// Adds a call and returns the window's totals.
    pub(super) fn record(&mut self, sample: Sample, now: Instant) -> Tally {
        match &mut self.recent {
            Recent::Calls { size, samples } => {
                if samples.len() == *size
                    && let Some(Sample { failed, slow }) = samples.pop_front()
                {
                    self.total.remove(Tally { calls: 1, failed: failed.into(), slow: slow.into() });
                }
                samples.push_back(sample);
            }
            Recent::Time { span, steps } => {
                while let Some((_, old)) = steps.pop_front_if(|step| after(step.0, *span) <= now) {
                    self.total.remove(old);
                }
                match steps.back_mut() {
                    Some((start, step)) if now < after(*start, *span / STEPS) => step.add(sample),
                    _ => steps.push_back_mut((now, Tally::default())).1.add(sample),
                }
            }
        }
        self.total.add(sample);
        self.total
    }

    /// Whether one more quick success would leave the window exactly as it is.
    pub(super) fn is_spotless(&self) -> bool {
        let Recent::Calls { size, .. } = self.recent else { return false };
        self.total == Tally { calls: size as u64, failed: 0, slow: 0 }
    }
}

#[cfg(test)]
mod tests;
