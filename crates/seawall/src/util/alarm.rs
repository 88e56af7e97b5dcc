//! A timer that is set only once something has to wait.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    task::coop::unconstrained,
    time::{Instant, Sleep, sleep_until},
};

/// The resolution of tokio's timers.
pub(crate) const TICK: Duration = Duration::from_millis(1);

/// Ready once `at` has come. Sets the timer, or moves it, as need be.
#[inline]
pub(crate) fn poll_alarm(
    mut alarm: Pin<&mut Option<Sleep>>,
    at: Instant,
    cx: &mut Context<'_>,
) -> Poll<()> {
    match alarm.as_mut().as_pin_mut() {
        Some(sleep) if sleep.deadline() == at => {}
        Some(sleep) => sleep.reset(at),
        None => alarm.set(Some(sleep_until(at))),
    }
    // An inner future that spends the task's whole budget must not keep the alarm from ringing.
    alarm.as_pin_mut().map_or(Poll::Pending, |sleep| pin!(unconstrained(sleep)).poll(cx))
}
