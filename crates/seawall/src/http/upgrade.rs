//! Permits that last as long as an upgraded connection.

use std::{fmt, sync::Arc};

use http::{Response, StatusCode};
use parking_lot::Mutex;
use seawall_core::admission::Permit;

/// Holds a call's place in a bulkhead for as long as its upgraded connection, such as a WebSocket.
///
/// A call is otherwise over once its response has been sent. Put a clone in the response's extensions,
/// and keep another with the connection. The place is given back when the last is dropped. A bulkhead
/// with no numbers, or one that releases at the head, holds none.
///
/// ```
/// use axum::{Extension, extract::ws::WebSocketUpgrade, response::IntoResponse};
/// use seawall::http::UpgradePermit;
///
/// async fn chat(upgrade: WebSocketUpgrade) -> impl IntoResponse {
///     let permit = UpgradePermit::new();
///     let extension = Extension(permit.clone());
///     let response = upgrade.on_upgrade(async move |mut socket| {
///         let _permit = permit;
///         while let Some(Ok(_message)) = socket.recv().await {}
///     });
///     (extension, response)
/// }
/// ```
///
/// A 101 that has none is given one, for a client or a [`Proxy`](super::Proxy) to take.
#[derive(Clone, Default)]
pub struct UpgradePermit(Arc<Mutex<Vec<Box<dyn Permit>>>>);

impl UpgradePermit {
    /// One that holds nothing until its response passes a bulkhead.
    pub fn new() -> Self {
        Self::default()
    }

    /// The response's own, if it has one or is a 101. Over HTTP/2, an upgrade is a 200.
    #[inline]
    pub(super) fn of<B>(response: &mut Response<B>) -> Option<&Self> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Some(response.extensions_mut().get_or_insert_default::<Self>());
        }
        response.extensions().get()
    }

    pub(super) fn hold(&self, permit: impl Permit) {
        self.0.lock().push(Box::new(permit));
    }
}

impl fmt::Debug for UpgradePermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UpgradePermit").finish_non_exhaustive()
    }
}
