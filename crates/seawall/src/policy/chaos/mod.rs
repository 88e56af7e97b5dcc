//! Injects latency and failures, to show what an app does with them.
//!
//! ```
//! use std::time::Duration;
//!
//! use seawall::prelude::*;
//!
//! let chaos = Chaos::builder().latency(0.1, Duration::from_secs(3)).status(0.05, 503).seed(7).build()?;
//! let stack = Stack::server().chaos(chaos.clone()).build()?;
//! let app: axum::Router = axum::Router::new().fallback(async || "hello").layer(stack.http());
//!
//! chaos.set_enabled(false);
//! # Ok::<(), seawall::ConfigError>(())
//! ```
//!
//! | Fault | Is the service called | Over HTTP and gRPC | On a plain service |
//! |---|---|---|---|
//! | `latency` | After the delay | | |
//! | `errors` | No | 502 or UNAVAILABLE, as for a broken connection | `Rejection::Unreachable` |
//! | `status` | No | An empty response, as a proxy would send | The same as an error |
//! | `broken_bodies` | Yes | The head, and then a body that fails | The same as an error |
//!
//! A call can be delayed and also fail, but fails in at most one way. The same seed gives the same
//! faults to calls that come in the same order. In a stack it is the innermost layer, so each
//! attempt has its own luck.
//!
//! It logs a warning when it is turned on, and every 10 s while it injects faults.

mod service;
mod settings;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use seawall_core::{
    ConfigError,
    policy::Policy,
    protocol::{Plain, ProtocolKind},
    run_methods,
    settings::Configurable,
    telemetry::ByCause,
    watch::{Command, CommandFuture, Watched},
};
use serde_json::{Value, json};
use tokio::time::Instant;
use tower_layer::Layer;

use self::service::ChaosService;
pub use self::settings::ChaosBuilder;
pub(crate) use self::{service::ChaosSlot, settings::Settings};
use crate::util::{IntoLayer, metrics::CHAOS};

const WARN_EVERY: Duration = Duration::from_secs(10);

/// A layer that injects faults. It is its own handle.
#[derive(Clone, Debug)]
pub struct Chaos(Arc<Injector>);

#[derive(Debug)]
struct Injector {
    state: Mutex<ChaosState>,
    counts: ByCause,
}

#[derive(Debug)]
struct ChaosState {
    settings: Settings,
    is_enabled: bool,
    random: fastrand::Rng,
    injected: u64,
    next_warning: Option<Instant>,
}

impl ChaosState {
    fn switch(&mut self, is_enabled: bool) {
        if is_enabled && !self.is_enabled {
            tracing::warn!(
                layer = &*self.settings.name,
                "CHAOS is on: calls will fail or be delayed on purpose"
            );
        }
        self.is_enabled = is_enabled;
    }
}

/// How a call is made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Error,
    Status(u16),
    BrokenBody,
}

impl Chaos {
    /// A builder with no faults.
    pub fn builder() -> ChaosBuilder {
        ChaosBuilder::new(Settings::default())
    }

    run_methods!();

    /// Starts or stops the injecting of faults. A reload undoes that only if it changes `enabled`.
    pub fn set_enabled(&self, is_enabled: bool) {
        self.0.state.lock().switch(is_enabled);
    }

    /// How many calls it has delayed or failed.
    pub fn injected(&self) -> u64 {
        self.0.state.lock().injected
    }

    fn new(settings: Settings) -> Self {
        let (counts, random) =
            (ByCause::new(CHAOS, &settings.name), fastrand::Rng::with_seed(settings.seed.into()));
        let mut state =
            ChaosState { settings, is_enabled: false, random, injected: 0, next_warning: None };
        state.switch(state.settings.enabled);
        Self(Arc::new(Injector { state: Mutex::new(state), counts }))
    }

    /// The next call's delay and fault.
    fn draw(&self) -> (Option<Duration>, Option<Fault>) {
        let ChaosState { settings, is_enabled, random, injected, next_warning } =
            &mut *self.0.state.lock();
        if !*is_enabled {
            return (None, None);
        }
        let delay =
            settings.latency.filter(|_| random.f64() < settings.latency_share.unwrap_or(1.0));
        let mut luck = random.f64();
        let fault = settings.faults().into_iter().find(|(share, ..)| {
            luck -= share;
            luck < 0.0
        });
        let causes = delay.map(|_| "latency").into_iter().chain(fault.map(|(_, _, cause)| cause));
        causes.for_each(|cause| self.0.counts.increment(cause));
        if delay.is_some() || fault.is_some() {
            *injected += 1;
            if *next_warning <= Some(Instant::now()) {
                *next_warning = Some(Instant::now() + WARN_EVERY);
                tracing::warn!(
                    layer = &*settings.name,
                    so_far = *injected,
                    "CHAOS is failing or delaying calls on purpose"
                );
            }
        }
        (delay, fault.map(|(_, fault, _)| fault))
    }
}

impl Policy for Chaos {
    type Service<S, P> = ChaosService<S, P>;

    fn apply<S, P: ProtocolKind>(&self, inner: S, protocol: P) -> Self::Service<S, P> {
        ChaosSlot(Some(self.clone())).apply(inner, protocol)
    }
}

impl<S> Layer<S> for Chaos {
    type Service = ChaosService<S, Plain>;

    fn layer(&self, inner: S) -> Self::Service {
        self.apply(inner, Plain::default())
    }
}

impl Configurable for Chaos {
    type Settings = Settings;

    fn settings(&self) -> Settings {
        self.0.state.lock().settings.clone()
    }

    fn can_update(&self, new: &Settings) -> bool {
        new.seed == self.settings().seed
    }

    fn update(&self, new: Settings) {
        let mut state = self.0.state.lock();
        if new.enabled != state.settings.enabled {
            state.switch(new.enabled);
        }
        state.settings = new;
    }
}

impl Watched for Chaos {
    fn snapshot(&self) -> Option<Value> {
        let ChaosState { settings, is_enabled, injected, .. } = &*self.0.state.lock();
        Some(
            json!({ "type": "chaos", "enabled": is_enabled, "injected": injected, "settings": settings }),
        )
    }

    fn command(&self, command: Command) -> Option<CommandFuture> {
        let Command::Enable(is_enabled) = command else { return None };
        self.set_enabled(is_enabled);
        Some(Box::pin(async { Ok(()) }))
    }
}

impl IntoLayer for Chaos {
    type Layer = Self;

    fn into_layer(self, _slot: &str) -> Result<Self, ConfigError> {
        Ok(self)
    }
}
