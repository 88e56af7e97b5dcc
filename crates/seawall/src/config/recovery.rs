//! The tables of the fallback, retry and hedge, and of the gRPC methods that they may act on.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};

use super::{
    numbers::{Number, OrOff},
    site::Spot,
    table::{set, switch, table},
    units::{GrpcMethod, Size, Text, Time, words},
};
use crate::{
    ConfigError, Fallback, Hedge, Retry,
    fallback::{Cause, FallbackBuilder, Value},
    http::Buffered,
};

const DEFAULT_PERCENTILE: f64 = 95.0;

words!(Cause {
    "error" => Error,
    "failure_status" => FailureStatus,
    "timeout" => Timeout,
    "circuit_open" => CircuitOpen,
    "overload" => Overload,
});

pub(super) type FixedFallback = Fallback<Value<Response<Buffered>>>;

table! {
    FallbackTable
    live {}
    fixed {
        status: Number<u16>,
        body: String,
        content_type: String,
        on: Vec<Text<Cause>>,
        for_writes_too: bool,
    }
}

impl FallbackTable {
    pub(super) fn build(&self, spot: &Spot<'_>) -> Result<FixedFallback, ConfigError> {
        let status = StatusCode::from_u16(self.status.map_or(503, |status| status.0)).ok();
        let status = status.filter(|status| (200..600).contains(&status.as_u16()));
        let status = status.ok_or_else(|| spot.fault("status", "must be 200 to 599"))?;
        let body = self.body.clone().unwrap_or_default();
        let is_json = body.trim_start().starts_with(['{', '[']);
        let usual = if is_json { "application/json" } else { "text/plain; charset=utf-8" };
        let content_type = HeaderValue::from_str(self.content_type.as_deref().unwrap_or(usual))
            .map_err(|_| spot.fault("content_type", "must be one line of text"))?;

        let mut response = Response::new(Bytes::from(body).into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        let mut builder = Fallback::value(response).name(&spot.name);
        if let Some(causes) = &self.on {
            builder = builder.on(causes.iter().map(|cause| cause.0));
        }
        switch(builder, self.for_writes_too, FallbackBuilder::for_writes_too).build()
    }
}

table! {
    RetryTable
    live {
        attempts: Number<u32>,
        backoff: Time,
        max_backoff: Time,
        budget: OrOff<f64>,
        reserve: Number<u32>,
    }
    fixed {
        max_replay_size: Size<usize>,
    }
}

impl RetryTable {
    pub(super) fn build(&self, spot: &Spot<'_>) -> Result<Retry, ConfigError> {
        let builder = Retry::builder().name(&spot.name);
        set!(builder, self => attempts, backoff, max_backoff, budget, reserve).build()
    }
}

table! {
    HedgeTable
    live {
        after: Time,
        after_percentile: Number<f64>,
        budget: OrOff<f64>,
        reserve: Number<u32>,
    }
    fixed {
        max_replay_size: Size<usize>,
    }
}

impl HedgeTable {
    pub(super) fn build(&self, spot: &Spot<'_>) -> Result<Hedge, ConfigError> {
        let builder = match (&self.after, self.after_percentile) {
            (Some(_), Some(_)) => Err(spot.fault("after", "cannot go with `after_percentile`"))?,
            (Some(delay), None) => Hedge::after(delay.0),
            (None, Some(percentile)) => Hedge::after_percentile(percentile.0),
            (None, None) => Hedge::after_percentile(DEFAULT_PERCENTILE),
        };
        set!(builder.name(&spot.name), self => budget, reserve).build()
    }
}

table! {
    GrpcTable
    live {}
    fixed {
        read_only_methods: Vec<Text<GrpcMethod>>,
        idempotent_methods: Vec<Text<GrpcMethod>>,
    }
}
