//! Stops calling a service that is failing, and probes it until it recovers.
//!
//! ```
//! use seawall::{Rejection, breaker::State, prelude::*};
//! use tower::{BoxError, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let breaker = Breaker::builder().consecutive_failures(2).build()?;
//! let service = breaker.layer(service_fn(async |()| Err::<(), BoxError>("down".into())));
//!
//! for _ in 0..2 {
//!     service.clone().oneshot(()).await.unwrap_err();
//! }
//! assert_eq!(breaker.handle().state(), State::Open);
//! let refused = service.oneshot(()).await.unwrap_err();
//! assert!(matches!(refused.downcast_ref(), Some(Rejection::CircuitOpen { .. })));
//! # Ok(()) }
//! ```
//!
//! | Setting | Default |
//! |---|---|
//! | `consecutive_failures` | 10 |
//! | `failure_rate` | 0.5 |
//! | `slow_call_rate` | off |
//! | `slow_call` | 1 s |
//! | `window` | the last 100 calls |
//! | `min_calls` | 20 |
//! | `open_for` | 5 s, doubled by each failed probe, less up to 20% at random |
//! | `max_open_for` | 60 s |
//! | `probes` | 3 |
//! | `probe_timeout` | 10 s |
//! | `max_keys` | 10,000 |
//!
//! # What counts
//!
//! On a plain service every `Err` is a failure; change that with
//! [`classify`](crate::ClassifyExt::classify). For HTTP and gRPC see [`http`](crate::http). A panic
//! is a failure.
//!
//! A call that its caller drops, or that passes the caller's own deadline, does not count, so no
//! client can open the circuit for others. The exception is a call that had been waiting for
//! `slow_call`, and longer than recent successes took, while no other call succeeded. That is
//! what a hung service behind another library's timeout looks like. One that a seawall timeout
//! drops is a failure.
//!
//! A probe whose response has a good head and an endless body succeeds at `probe_timeout`.
//!
//! # Readiness
//!
//! With one circuit, the breaker takes any service and decides in `poll_ready`. A service that was
//! readied before the circuit opened still makes its one call. With a [key](crate::key) the
//! breaker is always ready, and the service must be `Clone`.

pub use seawall_core::breaker::{
    Breaker, BreakerBuilder, BreakerHandle, State, Ticket, Transition, Transitions, Window,
};
