//! The keys that HTTP adds to the tables of a config.

mod keys;
mod sharing;
mod statuses;
mod units;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use seawall_core::{
    ConfigError,
    check::Check,
    settings::{Size, list, unit},
};
use serde::{Deserialize, Serialize};

use self::units::Methods;
pub(crate) use self::{
    keys::{CallerSettings, Key, KeySettings, NamedKeys},
    sharing::{FreshnessSettings, SharingSettings},
    statuses::StatusSettings,
};
use super::{Buffered, HttpSettings};

/// The `grpc` table.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GrpcSettings {
    #[serde(with = "list")]
    read_only_methods: Vec<Methods>,
    #[serde(with = "list")]
    idempotent_methods: Vec<Methods>,
}

impl GrpcSettings {
    pub(crate) fn add_to(&self, protocol: &mut HttpSettings) -> Result<(), ConfigError> {
        let lists = [
            ("read_only_methods", &self.read_only_methods, &mut protocol.read_only_methods),
            ("idempotent_methods", &self.idempotent_methods, &mut protocol.idempotent_methods),
        ];
        for (setting, methods, list) in lists {
            let added =
                methods.iter().try_for_each(|methods| list.add_method(setting, methods.as_ref()));
            Check::layer("grpc")?.earlier(added.err().as_ref())?;
        }
        Ok(())
    }
}

/// What `retry` and `hedge` say of request bodies.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ReplaySettings {
    #[serde(with = "unit")]
    pub(crate) max_replay_size: Option<Size>,
}

/// The response of a `fallback`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ResponseSettings {
    #[serde(with = "unit")]
    status: Option<u16>,
    #[serde(with = "unit")]
    body: String,
    #[serde(with = "unit")]
    content_type: Option<String>,
}

impl ResponseSettings {
    /// Spells out its defaults.
    pub(crate) fn resolved(self) -> Self {
        let is_json = self.body.trim_start().starts_with(['{', '[']);
        let usual = if is_json { "application/json" } else { "text/plain; charset=utf-8" };
        Self {
            status: self.status.or(Some(503)),
            content_type: self.content_type.or(Some(usual.into())),
            ..self
        }
    }

    pub(crate) fn response(&self, check: &Check<'_>) -> Result<Response<Buffered>, ConfigError> {
        let status = self.status.filter(|status| (200..600).contains(status));
        let status = status.and_then(|status| StatusCode::from_u16(status).ok());
        let content_type = HeaderValue::from_str(self.content_type.as_deref().unwrap_or_default())
            .map_err(|_| check.fault("content_type", "must be one line of text"))?;

        let mut response = Response::new(Bytes::from(self.body.clone()).into());
        *response.status_mut() =
            status.ok_or_else(|| check.fault("status", "must be 200 to 599"))?;
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        Ok(response)
    }
}
