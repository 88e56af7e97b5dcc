//! The breaker against a model that keeps every call and recounts each time.

use std::time::Duration;

use proptest::{collection::vec, prelude::*};
use seawall_core::Outcome;
use tokio::time::advance;

use super::{Breaker, State, Ticket, Window};
use crate::util::testing::{paused, seeded};

const OPEN_FOR: u64 = 50;
const PROBE_TIMEOUT: u64 = 80;

#[derive(Clone, Copy, Debug)]
enum Step {
    Start,
    End(usize, Outcome),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    use Outcome::*;
    let outcome = prop_oneof![4 => Just(Success), 3 => Just(Failure), 1 => Just(Neutral), 1 => Just(Abandoned)];
    prop_oneof![
        4 => Just(Step::Start),
        4 => (any::<usize>(), outcome).prop_map(|(which, outcome)| Step::End(which, outcome)),
        1 => (0..60u64).prop_map(Step::Wait),
    ]
}

#[derive(Clone, Copy, Debug)]
struct Rules {
    in_a_row: usize,
    window: usize,
    min_calls: usize,
    probes: usize,
}

#[derive(Debug)]
enum Model {
    Closed { failed: Vec<bool>, calls: Vec<usize> },
    Open { until: u64 },
    HalfOpen { succeeded: usize, calls: Vec<(usize, u64)> },
}

impl Model {
    const CLOSED: Self = Self::Closed { failed: Vec::new(), calls: Vec::new() };

    fn pass_time(&mut self, now: u64) {
        if let Self::HalfOpen { calls, .. } = self
            && let Some(&(_, started)) = calls.first().filter(|call| call.1 + PROBE_TIMEOUT <= now)
        {
            *self = Self::Open { until: started + PROBE_TIMEOUT + OPEN_FOR };
        }
        if matches!(self, Self::Open { until } if *until <= now) {
            *self = Self::HalfOpen { succeeded: 0, calls: Vec::new() };
        }
    }

    fn start(&mut self, call: usize, now: u64, rules: Rules) -> bool {
        match self {
            Self::Closed { calls, .. } => calls.push(call),
            Self::HalfOpen { succeeded, calls } if *succeeded + calls.len() < rules.probes => {
                calls.push((call, now))
            }
            _ => return false,
        }
        true
    }

    fn end(&mut self, call: usize, outcome: Outcome, now: u64, rules: Rules) {
        let counts = matches!(outcome, Outcome::Success | Outcome::Failure);
        let trips = match self {
            Self::Closed { failed, calls } if counts && calls.contains(&call) => {
                failed.push(outcome == Outcome::Failure);
                let window = &failed[failed.len().saturating_sub(rules.window)..];
                failed.iter().rev().take_while(|failed| **failed).count() >= rules.in_a_row
                    || (window.len() >= rules.min_calls
                        && window.iter().filter(|failed| **failed).count() * 2 >= window.len())
            }
            Self::HalfOpen { succeeded, calls } if calls.iter().any(|probe| probe.0 == call) => {
                calls.retain(|probe| probe.0 != call);
                *succeeded += usize::from(outcome == Outcome::Success);
                if *succeeded == rules.probes {
                    *self = Self::CLOSED;
                }
                outcome == Outcome::Failure
            }
            _ => false,
        };
        if trips {
            *self = Self::Open { until: now + OPEN_FOR };
        }
    }

    fn state(&self) -> State {
        match self {
            Self::Closed { .. } => State::Closed,
            Self::Open { .. } => State::Open,
            Self::HalfOpen { .. } => State::HalfOpen,
        }
    }
}

async fn compare(rules: Rules, steps: Vec<Step>) {
    let breaker = Breaker::builder()
        .consecutive_failures(rules.in_a_row as u32)
        .window(Window::Calls(rules.window as u32))
        .min_calls(rules.min_calls as u32)
        .probes(rules.probes as u32)
        .probe_timeout(Duration::from_millis(PROBE_TIMEOUT))
        .open_for(Duration::from_millis(OPEN_FOR))
        .max_open_for(Duration::from_millis(OPEN_FOR))
        .slow_call(Duration::MAX);
    let handle = breaker.build().unwrap().handle();
    let (mut model, mut now, mut tickets) = (Model::CLOSED, 0, Vec::<(usize, Ticket)>::new());

    for (number, step) in steps.into_iter().enumerate() {
        match step {
            Step::Start => {
                let ticket = handle.try_acquire().ok();
                assert_eq!(ticket.is_some(), model.start(number, now, rules), "step {number}");
                tickets.extend(ticket.map(|ticket| (number, ticket)));
            }
            Step::End(which, outcome) if !tickets.is_empty() => {
                let (call, ticket) = tickets.remove(which % tickets.len());
                ticket.record(outcome);
                model.end(call, outcome, now, rules);
            }
            Step::End(..) => {}
            Step::Wait(millis) => {
                advance(Duration::from_millis(millis)).await;
                now += millis;
                model.pass_time(now);
            }
        }
        assert_eq!(handle.state(), model.state(), "step {number}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_agrees_with_the_model(
        (in_a_row, window, min_calls, probes) in (1..6usize, 1..8usize, 1..8usize, 1..4usize),
        steps in vec(step(), 0..200),
    ) {
        paused(compare(Rules { in_a_row, window, min_calls: min_calls.min(window), probes }, steps));
    }
}
