//! A timeout's settings, and their builder.

use std::{sync::Arc, time::Duration};

use seawall_core::{ConfigError, check::Check, settings::unit};
use serde::{Deserialize, Serialize};

use super::{Role, Timeout, Timer};
use crate::{
    key::{Extract, Extractor, Global, PerRequest, RequestFn},
    util::IntoLayer,
};

/// A timeout's settings. Its builder's methods say what they mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip)]
    pub(crate) name: Arc<str>,
    #[serde(with = "unit")]
    pub(crate) response: Option<Duration>,
    #[serde(skip)]
    pub(crate) response_is_default: bool,
    #[serde(with = "unit")]
    pub(crate) overall: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) upload_idle: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) body_idle: Option<Duration>,
    #[serde(with = "unit")]
    pub(crate) body_total: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "timeout".into(),
            response: None,
            response_is_default: false,
            overall: None,
            upload_idle: None,
            body_idle: None,
            body_total: None,
        }
    }
}

/// The settings of a [`Timeout`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TimeoutBuilder<K: Extractor = Global> {
    settings: Settings,
    /// It reads no key, and only keeps a fault for `build`.
    extractor: K,
    response_by: RequestFn<K, Option<Duration>>,
}

impl TimeoutBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, extractor: Global, response_by: RequestFn::default() }
    }
}

impl<K: Extractor> TimeoutBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// How long one attempt may take to become ready and give the head of its response.
    ///
    /// While the service reads a request body, this time starts again from the body's end.
    pub fn response(mut self, time: Duration) -> Self {
        self.settings.response = Some(time);
        self
    }

    /// Replaces [`response`](Self::response) for each request for which the closure gives a time.
    ///
    /// Running out of it is a failure for a breaker, so do not let callers choose it.
    pub fn response_by<T>(
        self,
        time: impl Fn(&T) -> Option<Duration> + Send + Sync + 'static,
    ) -> TimeoutBuilder<PerRequest<T>>
    where
        K: Extract<T>,
    {
        let (mut extractor, mut response_by) =
            (self.extractor.per_request(), self.response_by.per_request());
        response_by.set("response_by", &mut extractor, time);
        TimeoutBuilder { settings: self.settings, extractor, response_by }
    }

    /// How long the whole call may take up to the head of its response: the upload and, in a
    /// stack, every queue and attempt.
    pub fn overall(mut self, time: Duration) -> Self {
        self.settings.overall = Some(time);
        self
    }

    /// How long a request body may make no progress once the service has started to read it.
    pub fn upload_idle(mut self, time: Duration) -> Self {
        self.settings.upload_idle = Some(time);
        self
    }

    /// How long the service may keep a reader waiting for the next part of a response body.
    pub fn body_idle(mut self, time: Duration) -> Self {
        self.settings.body_idle = Some(time);
        self
    }

    /// How long a response body may take, counted from the head.
    pub fn body_total(mut self, time: Duration) -> Self {
        self.settings.body_total = Some(time);
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Timeout<K>, ConfigError> {
        let Self { settings, extractor, response_by } = self;
        let check = Check::layer(&settings.name)?;
        check.earlier(extractor.info().fault.as_ref())?;
        check.positive("response", settings.response)?;
        check.positive("overall", settings.overall)?;
        check.positive("upload_idle", settings.upload_idle)?;
        check.positive("body_idle", settings.body_idle)?;
        check.positive("body_total", settings.body_total)?;
        Ok(Timeout {
            timer: Arc::new(Timer::new(settings)),
            role: Role::Alone,
            hints_to: None,
            response_by,
        })
    }
}

impl IntoLayer for Duration {
    type Layer = Timeout;

    fn into_layer(self, _slot: &str) -> Result<Timeout, ConfigError> {
        Timeout::after(self).build()
    }
}

impl Settings {
    /// With a limit on the response, if it has none.
    pub(crate) fn or_usual(self) -> Self {
        if self.response.or(self.overall).is_some() {
            return self;
        }
        Self { response: Some(Duration::from_secs(30)), response_is_default: true, ..self }
    }
}
