//! What an operator can tell a layer to do.

use http::StatusCode;
use seawall_core::{BoxFuture, store::StoreError};
use serde::Deserialize;
use serde_json::Value;

use crate::breaker::BreakerHandle;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Command {
    pub(super) layer: String,
    force: Option<Force>,
    invalidate: Option<Value>,
    invalidate_tag: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Force {
    Open,
    Closed,
    Auto,
}

pub(super) enum Target {
    Key(Value),
    Tag(String),
}

type Invalidate = dyn Fn(Target) -> BoxFuture<Result<(), Refusal>> + Send + Sync;

pub(super) enum Control {
    Breaker(BreakerHandle),
    Cache(Box<Invalidate>),
}

impl Control {
    pub(super) fn cache<F>(invalidate: impl Fn(Target) -> F + Send + Sync + 'static) -> Option<Self>
    where
        F: Future<Output = Result<(), Refusal>> + Send + 'static,
    {
        Some(Self::Cache(Box::new(move |target| Box::pin(invalidate(target)))))
    }
}

/// Why a request was not carried out.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let problem = format!("invalidated here, and in Redis once it is back: {error}");
        Self(StatusCode::SERVICE_UNAVAILABLE, problem)
    }
}

impl Command {
    pub(super) async fn run(self, control: Option<&Control>) -> Result<(), Refusal> {
        let action = match (control, self.force, self.invalidate, self.invalidate_tag) {
            (Some(Control::Breaker(breaker)), Some(force), None, None) => {
                match force {
                    Force::Open => breaker.force_open(),
                    Force::Closed => breaker.force_closed(),
                    Force::Auto => breaker.reset(),
                }
                return Ok(());
            }
            (Some(Control::Cache(invalidate)), None, Some(key), None) => {
                invalidate(Target::Key(key))
            }
            (Some(Control::Cache(invalidate)), None, None, Some(tag)) => {
                invalidate(Target::Tag(tag))
            }
            _ => {
                let problem = "give a breaker `force`, or a cache `invalidate` or `invalidate_tag`";
                return Err(Refusal(StatusCode::BAD_REQUEST, problem.into()));
            }
        };
        tracing::info!(layer = self.layer, "invalidation by an operator");
        action.await
    }
}
