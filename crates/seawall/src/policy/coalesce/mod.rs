//! Lets identical calls that overlap share one inner call.
//!
//! ```
//! use seawall::prelude::*;
//! use tower::{BoxError, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let coalesce = Coalesce::by_key(|id: &u32| *id).build()?;
//! let service = coalesce.layer(service_fn(async |id: u32| {
//!     tokio::task::yield_now().await;
//!     Ok::<_, BoxError>(format!("item {id}"))
//! }));
//!
//! let (first, second) = tokio::try_join!(service.clone().oneshot(7), service.oneshot(7))?;
//! assert_eq!(first, second);
//! assert_eq!(coalesce.handle().stats().coalesced, 1);
//! # Ok(()) }
//! ```
//!
//! A caller can join a call that began before it came, so the result may be older than the caller's
//! own last write. After a write, call [`forget`](CoalesceHandle::forget).
//!
//! For HTTP use [`HttpCoalesce`], and tell it
//! [who its responses are for](crate::http#who-may-be-given-whose-response). A write through it
//! forgets its own URL.
//!
//! | Setting | Default |
//! |---|---|
//! | `max_waiters` | 10,000 for each call |
//! | `max_wait` | 30 s |
//! | `audience` | none: for HTTP, this or a partition is required |
//! | `max_body_size` | 1 MiB |
//! | `max_body_wait` | 1 s, or 20 s if the response declares a lifetime |
//! | `unary_methods` | none, so gRPC passes through |
//! | `heuristic_freshness`, `targeted_header` | off |
//!
//! If the leader fails, its waiters get [`Rejection::SharedCallFailed`](crate::Rejection) with the
//! cause. If it is dropped, panics, passes its own deadline or is refused by a breaker, a bulkhead or
//! a limit, one waiter takes over. If that one is refused too, the rest each make their own call.

mod group;
mod settings;

use std::{hash::Hash, sync::Arc};

use seawall_core::{
    opaque_debug, policy::Policy, protocol::ProtocolKind, run_methods, settings::Configurable,
    watch::Watched,
};
use serde_json::{Value, json};

pub(crate) use self::settings::Settings;
pub use self::{
    group::{CoalesceHandle, CoalesceStats},
    settings::CoalesceBuilder,
};
pub use crate::http::cache::{HttpCoalesce, HttpCoalesceBuilder, HttpCoalesceHandle};
pub use crate::policy::share::ByKey;
use crate::{
    policy::share::{Sharing, SharingService},
    util::{into_layer, plain_layer},
};

/// A layer that lets concurrent identical calls share one inner call and its result.
pub struct Coalesce<R: Sharing> {
    handle: CoalesceHandle<R::Key, R::Value>,
    rules: Arc<R>,
    settings: Settings,
}

opaque_debug!(Coalesce<R> where R: Sharing);

impl<Req: 'static, K, V> Coalesce<ByKey<Req, K, V>>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Coalesces requests with equal keys. The key must hold all that the response depends on.
    pub fn by_key(
        key: impl Fn(&Req) -> K + Send + Sync + 'static,
    ) -> CoalesceBuilder<ByKey<Req, K, V>> {
        Self::by_optional_key(move |request| Some(key(request)))
    }

    /// As [`by_key`](Self::by_key), but requests without a key pass through.
    pub fn by_optional_key(
        key: impl Fn(&Req) -> Option<K> + Send + Sync + 'static,
    ) -> CoalesceBuilder<ByKey<Req, K, V>> {
        CoalesceBuilder::new(ByKey::new(key), Settings::default())
    }
}

impl<R: Sharing> Coalesce<R> {
    run_methods!();

    /// A builder with the default settings.
    pub fn builder() -> CoalesceBuilder<R>
    where
        R: Default,
    {
        CoalesceBuilder::new(R::default(), Settings::default())
    }

    /// A handle that reads this layer's statistics.
    pub fn handle(&self) -> CoalesceHandle<R::Key, R::Value> {
        self.handle.clone()
    }
}

impl<R: Sharing> Clone for Coalesce<R> {
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            rules: self.rules.clone(),
            settings: self.settings.clone(),
        }
    }
}

impl<R: Sharing> Policy for Coalesce<R> {
    type Service<S, P> = SharingService<S, CoalesceHandle<R::Key, R::Value>, R, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        SharingService::new(inner, self.handle(), self.rules.clone(), protocol)
    }
}

impl<R: Sharing> Configurable for Coalesce<R> {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        self.settings.clone()
    }
}

impl<R: Sharing> Watched for Coalesce<R> {
    fn snapshot(&self) -> Option<Value> {
        let CoalesceStats { in_flight, queued, coalesced } = self.handle.stats();
        Some(
            json!({ "type": "coalesce", "in_flight": in_flight, "queued": queued, "coalesced": coalesced, "settings": self.settings }),
        )
    }
}

plain_layer!(Coalesce<R: Sharing>);
into_layer!(CoalesceBuilder => Coalesce<R: Sharing>);
