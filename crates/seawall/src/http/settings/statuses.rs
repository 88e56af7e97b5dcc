//! The `statuses` table: which responses are failures, and which are retried.

use std::sync::Arc;

use seawall_core::{
    Outcome,
    settings::{Unit, text, unit},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::http::{HttpSettings, Signal, grpc};

/// In order of their numbers, from 1.
const GRPC_CODES: [&str; 16] = [
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StatusSettings {
    #[serde(with = "unit")]
    failure: Option<Vec<Status>>,
    #[serde(with = "unit")]
    retry: Option<Vec<Status>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Http(u16),
    /// Those with this first digit.
    HttpClass(u16),
    Grpc(i32),
}

impl Unit for Status {
    const EXPECTED: &str = r#"a list of statuses from 300 up, such as [503, "5xx", "UNAVAILABLE"]"#;

    fn read(value: &Value) -> Option<Self> {
        if let Some(status) = u16::read(value) {
            return (300..600).contains(&status).then_some(Self::Http(status));
        }
        let name = text(value)?.to_ascii_uppercase();
        match name.strip_suffix("XX") {
            Some(digit) => {
                digit.parse().ok().filter(|digit| (3..6).contains(digit)).map(Self::HttpClass)
            }
            None => (1..)
                .zip(GRPC_CODES)
                .find(|(_, known)| *known == name)
                .map(|(code, _)| Self::Grpc(code)),
        }
    }

    fn write(&self) -> Value {
        match *self {
            Self::Http(status) => status.into(),
            Self::HttpClass(digit) => format!("{digit}xx").into(),
            Self::Grpc(code) => GRPC_CODES[code as usize - 1].into(),
        }
    }
}

/// `None` if the list is only about the other protocol, or the signal has no status.
fn is_listed(list: &[Status], signal: Signal<'_>) -> Option<bool> {
    let is_grpc = |status: &Status| matches!(status, Status::Grpc(_));
    let names = match signal {
        Signal::Head(status, _) => {
            [Status::Http(status.as_u16()), Status::HttpClass(status.as_u16() / 100)]
        }
        Signal::GrpcStatus(code, _) => [Status::Grpc(code); 2],
        Signal::Error => return None,
    };
    let applies =
        list.is_empty() || list.iter().any(|status| is_grpc(status) == is_grpc(&names[0]));
    applies.then(|| names.iter().any(|name| list.contains(name)))
}

fn is_callers_doing(signal: Signal<'_>, list: &[Status]) -> bool {
    match signal {
        Signal::Head(status, _) => {
            matches!(status.as_u16(), 501 | 505) && !list.contains(&Status::Http(status.as_u16()))
        }
        Signal::GrpcStatus(code, fields) => {
            code == grpc::code::INTERNAL && grpc::blames_request(fields)
        }
        Signal::Error => false,
    }
}

impl StatusSettings {
    pub(crate) fn add_to(self, protocol: &mut HttpSettings) {
        if let Some(list) = self.failure {
            protocol.classify =
                Some(Arc::new(move |signal| match (is_listed(&list, signal), signal.outcome()) {
                    // Any caller could get these, so a class or a code does not take them in.
                    (Some(true), usual) if is_callers_doing(signal, &list) => usual,
                    (Some(true), _) => Outcome::Failure,
                    (Some(false), Outcome::Failure) => Outcome::Success,
                    (_, usual) => usual,
                }));
        }
        if let Some(list) = self.retry {
            protocol.retry_if = Some(Arc::new(move |signal| is_listed(&list, signal)));
        }
    }
}
