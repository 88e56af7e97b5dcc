//! What the model leaves out: slow calls, uploads, a growing open time and live changes.

use tokio::time::advance;

use super::*;
use crate::policy::breaker::{Breaker, BreakerBuilder, Window};

const GOOD: Sample = Sample { failed: false, slow: false };
const FAILED: Sample = Sample { failed: true, slow: false };
const SLOW: Sample = Sample { failed: false, slow: true };

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn engine(builder: BreakerBuilder) -> StateMachine {
    StateMachine::new(Arc::new(builder.settings))
}

fn call(engine: &mut StateMachine, sample: Sample) {
    let entry = engine.admit(None, Instant::now()).unwrap();
    engine.record(entry, None, Some(sample), Instant::now());
}

async fn half_open(builder: BreakerBuilder) -> StateMachine {
    let mut engine = engine(builder.consecutive_failures(1));
    call(&mut engine, FAILED);
    advance(engine.settings.open_for()).await;
    engine
}

fn told_to_wait(engine: &mut StateMachine) -> Duration {
    engine.admit(None, Instant::now()).unwrap_err().retry_after().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_probe_fails_at_its_deadline_only_if_the_service_had_half_of_the_time() {
    for (phase, since, expected) in [
        (UploadPhase::Unread, 0, State::Open),
        (UploadPhase::AwaitingCaller, 0, State::HalfOpen),
        (UploadPhase::AwaitingService, 1, State::Open),
        (UploadPhase::Ended, 5, State::Open),
        (UploadPhase::Ended, 6, State::HalfOpen),
    ] {
        let mut engine = half_open(Breaker::builder().probe_timeout(secs(10))).await;
        let Ok(Admitted::Probe { id }) = engine.admit(None, Instant::now()) else {
            panic!("no probe")
        };
        advance(secs(since)).await;
        engine.probe_started(id, Some(Upload::new(phase)));
        engine.advance(Instant::now() + secs(10 - since));
        assert_eq!(engine.state(), expected, "{phase:?} since {since} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_with_a_good_head_succeeds_at_its_deadline() {
    let mut engine = half_open(Breaker::builder().probes(1).probe_timeout(secs(10))).await;
    let Ok(Admitted::Probe { id }) = engine.admit(None, Instant::now()) else { panic!("no probe") };
    engine.probe_started(id, None);
    engine.probe_answered(id);
    engine.advance(Instant::now() + secs(10));
    assert_eq!(engine.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_slow_probe_opens_it_again() {
    let mut engine = half_open(Breaker::builder().slow_call_rate(0.5)).await;
    call(&mut engine, SLOW);
    assert_eq!(engine.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn asking_for_fewer_probes_closes_it_if_that_many_have_succeeded() {
    for (probes, expected) in [(1, State::Closed), (2, State::Closed), (3, State::HalfOpen)] {
        let mut engine = half_open(Breaker::builder().probes(5)).await;
        call(&mut engine, GOOD);
        call(&mut engine, GOOD);
        engine.take_settings(Arc::new(Breaker::builder().probes(probes).settings));
        assert_eq!(engine.state(), expected, "{probes} probes");
    }
}

#[tokio::test(start_paused = true)]
async fn an_admission_holds_until_the_state_changes_or_the_probes_deadline_passes() {
    let builder = Breaker::builder().consecutive_failures(1);
    let (mut engine, now) = (engine(builder.open_for(secs(5))), Instant::now());
    let ordinary = engine.admit(None, now).unwrap();
    assert!(engine.honours(ordinary, now));
    call(&mut engine, FAILED);
    assert!(!engine.honours(ordinary, now));

    let probe = engine.admit(None, now + secs(5)).unwrap();
    assert!(engine.honours(probe, now + secs(14)));
    assert!(!engine.honours(probe, now + secs(15)));
}

#[tokio::test(start_paused = true)]
async fn a_success_may_go_unrecorded_only_if_the_window_is_full_of_them() {
    let mut engine = engine(Breaker::builder().window(Window::Calls(3)));
    for (step, sample) in [GOOD, GOOD, GOOD, FAILED, GOOD, GOOD, GOOD, SLOW].into_iter().enumerate()
    {
        call(&mut engine, sample);
        assert_eq!(engine.is_spotless(), step == 2 || step == 6, "step {step}");
    }
    for (state, expected) in [(State::ForcedClosed, true), (State::ForcedOpen, false)] {
        engine.set(state);
        assert_eq!(engine.is_spotless(), expected, "{state:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_failed_probe_doubles_the_open_time_less_up_to_a_fifth_at_random() {
    let mut engine = half_open(Breaker::builder().open_for(secs(5)).max_open_for(secs(50))).await;
    let mut shares = Vec::new();
    for whole in [10, 20, 40].into_iter().chain([50; 200]) {
        call(&mut engine, FAILED);
        let wait = told_to_wait(&mut engine);
        shares.push(wait.div_duration_f64(secs(whole)));
        advance(wait).await;
    }
    assert!(shares.iter().all(|share| (0.8..=1.0).contains(share)), "{shares:?}");
    assert!(shares.iter().any(|share| *share < 0.85) && shares.iter().any(|share| *share > 0.95));
}

#[test]
fn each_state_has_the_word_that_metrics_label_it_with() {
    use State::*;
    let words = [Closed, Open, HalfOpen, ForcedOpen, ForcedClosed].map(State::as_str);
    assert_eq!(words, ["closed", "open", "half_open", "forced_open", "forced_closed"]);
}

#[tokio::test(start_paused = true)]
async fn it_foretells_admission_in_each_state_and_reports_only_changes_of_state() {
    use State::*;
    let mut engine = engine(Breaker::builder());
    for (state, admits) in [(Closed, true), (ForcedOpen, false), (ForcedClosed, true)] {
        engine.set(state);
        assert_eq!(engine.would_admit(Instant::now()), admits, "{state:?}");
    }
    assert_eq!(engine.take_transitions(), [(Closed, ForcedOpen), (ForcedOpen, ForcedClosed)]);
}
