use std::{sync::Arc, time::Duration};

use super::{Role, Timeout, Timer};
use crate::{
    ConfigError,
    config::{Check, IntoLayer},
    key::{Global, PerRequest, Reader, Reads},
    retune::{LiveTime, Retune},
    stripe::Spread,
    telemetry::Rejections,
};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) response: LiveTime,
    pub(super) overall: LiveTime,
    /// The shorter of those two, which both halves of a stack's timeout keep.
    pub(super) shortest: LiveTime,
    pub(super) upload_idle: LiveTime,
    pub(super) body_idle: LiveTime,
    pub(super) body_total: LiveTime,
}

impl Settings {
    #[inline]
    pub(super) fn limits_body(&self) -> bool {
        self.body_idle.get().is_some() || self.body_total.get().is_some()
    }

    pub(super) fn for_role(&self, role: Role) -> Self {
        match role {
            Role::Alone => self.clone(),
            Role::Entry => Self {
                response: LiveTime::new(None),
                body_idle: LiveTime::new(None),
                body_total: LiveTime::new(None),
                ..self.clone()
            },
            Role::Attempt => Self { overall: LiveTime::new(None), ..self.clone() },
        }
    }
}

impl Retune for Settings {
    fn retune(&self, model: &Self) {
        self.response.retune(&model.response);
        self.overall.retune(&model.overall);
        self.shortest.retune(&model.shortest);
        self.upload_idle.retune(&model.upload_idle);
        self.body_idle.retune(&model.body_idle);
        self.body_total.retune(&model.body_total);
    }
}

/// The settings of a [`Timeout`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TimeoutBuilder<K = Global> {
    settings: Settings,
    reader: K,
}

impl TimeoutBuilder {
    pub(super) fn new() -> Self {
        let settings = Settings {
            name: "timeout".into(),
            response: LiveTime::new(None),
            overall: LiveTime::new(None),
            shortest: LiveTime::new(None),
            upload_idle: LiveTime::new(None),
            body_idle: LiveTime::new(None),
            body_total: LiveTime::new(None),
        };
        Self { settings, reader: Global }
    }
}

impl<K: Reader> TimeoutBuilder<K> {
    /// Names the layer in logs and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = name.into();
        self
    }

    /// How long one attempt may take to become ready and give the head of its response.
    ///
    /// While the service reads a request body, this time starts again from the body's end.
    pub fn response(mut self, time: Duration) -> Self {
        self.settings.response = LiveTime::new(time);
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
        K: Reads<T>,
    {
        let mut reader = self.reader.per_request();
        reader.closures().timeout = Some(Arc::new(time));
        TimeoutBuilder { settings: self.settings, reader }
    }

    /// How long the whole call may take up to the head of its response: the upload and, in a
    /// stack, every queue and attempt.
    pub fn overall(mut self, time: Duration) -> Self {
        self.settings.overall = LiveTime::new(time);
        self
    }

    /// How long a request body may make no progress once the service has started to read it.
    pub fn upload_idle(mut self, time: Duration) -> Self {
        self.settings.upload_idle = LiveTime::new(time);
        self
    }

    /// How long the service may keep a reader waiting for the next part of a response body.
    pub fn body_idle(mut self, time: Duration) -> Self {
        self.settings.body_idle = LiveTime::new(time);
        self
    }

    /// How long a response body may take, counted from the head.
    pub fn body_total(mut self, time: Duration) -> Self {
        self.settings.body_total = LiveTime::new(time);
        self
    }

    /// Checks the settings and makes the layer's state.
    pub fn build(self) -> Result<Timeout<K>, ConfigError> {
        let Self { mut settings, reader } = self;
        settings.shortest =
            LiveTime::new(settings.response.get().into_iter().chain(settings.overall.get()).min());
        let check = Check::layer(&settings.name)?;
        check.positive("response", settings.response.get())?;
        check.positive("overall", settings.overall.get())?;
        check.positive("upload_idle", settings.upload_idle.get())?;
        check.positive("body_idle", settings.body_idle.get())?;
        check.positive("body_total", settings.body_total.get())?;
        let rejected = Rejections::new(&settings.name);
        let timer =
            Spread::new(Timer { settings, rejected, role: Role::Alone, expired: Arc::default() });
        Ok(Timeout { timer, reader })
    }
}

impl IntoLayer for Duration {
    type Layer = Timeout;

    fn into_layer(self, _place: &str) -> Result<Timeout, ConfigError> {
        Timeout::after(self).build()
    }
}
