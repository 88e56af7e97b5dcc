//! Gives up on calls that take too long, and tells the code inside how long it has.
//!
//! ```
//! use std::time::Duration;
//!
//! use seawall::{Deadline, prelude::*};
//! use tower::{BoxError, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let timeout = Timeout::after(Duration::from_secs(2)).build()?;
//! let service = timeout.layer(service_fn(async |()| {
//!     // Pass this on, as with tonic's `request.set_timeout(..)`.
//!     Ok::<_, BoxError>(Deadline::current().map(Deadline::remaining))
//! }));
//!
//! assert_eq!(service.oneshot(()).await?, Some(Duration::from_secs(2)));
//! # Ok(()) }
//! ```
//!
//! | Setting | Covers | Default |
//! |---|---|---|
//! | `response` | one attempt: readiness and the response's head | none |
//! | `response_by` | the same, chosen for each request | none |
//! | `overall` | the whole call up to the head, uploads and a stack's queues included | none |
//! | `upload_idle` | each pause in a request body | 30 s, if there is a response time |
//! | `body_idle` | each pause in a response body | none |
//! | `body_total` | the whole response body | none |
//!
//! A caller's `grpc-timeout` applies where it is shorter, and also covers the body. Otherwise a
//! stream or a download is never cut unless a body limit is set.
//!
//! A timeout or stack that is called from inside another obeys the outer one's deadline too, so a
//! handler's outgoing calls through seawall end in time by themselves. The server that they call
//! is not told, since a `grpc-timeout` would also cut its streams: for that, pass
//! [`Deadline::remaining`] to the request.
//!
//! For a breaker, an outer deadline is a failure only if the call began with nine tenths of its own
//! time left. Otherwise it counts as the caller's.
//!
//! # Uploads
//!
//! Once the service starts to read a request body, only `upload_idle` applies, and `response`
//! starts again when the body ends. This needs a body that can be wrapped: axum's, tonic's, or a
//! `BoxBody` or `UnsyncBoxBody` whose error is `BoxError`, `hyper::Error`, `io::Error` or
//! `Infallible`. The upload of any other, hyper's `Incoming` included, counts as response time,
//! though not against the service, and one warning says so. Box it first.
//!
//! # Readiness
//!
//! The timeout takes any service and forwards its readiness. When that takes too long it reports
//! ready and refuses the call. The inner service then still waits for capacity until it is called
//! or dropped, as any service does whose `ready()` was given up.

pub use seawall_core::timeout::{Deadline, Timeout, TimeoutBuilder, TimeoutHandle};
