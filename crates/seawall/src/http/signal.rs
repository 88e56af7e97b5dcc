use http::{HeaderMap, StatusCode};
use seawall_core::Outcome;

use crate::http::grpc::{self, blames_request, code};

/// A sign of how a call went, for a classifier to judge.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Signal<'a> {
    /// The head of a response. If it is a success, a later signal can still overrule it.
    Head(StatusCode, &'a HeaderMap),
    /// A gRPC status code, with the headers or trailers that it is in.
    GrpcStatus(i32, &'a HeaderMap),
    /// The service returned an error, or the response's body broke.
    Error,
}

impl<'a> Signal<'a> {
    /// A gRPC response that ends without a status is broken.
    pub(crate) fn of_trailers(trailers: Option<&'a HeaderMap>) -> Self {
        let status = |trailers| Some(Self::GrpcStatus(grpc::status(trailers)?, trailers));
        trailers.and_then(status).unwrap_or(Self::Error)
    }

    /// Whether the caller is not getting what it asked for, whoever is at fault.
    pub(crate) fn says_no(self) -> bool {
        match self {
            Self::Head(status, _) => status >= StatusCode::BAD_REQUEST,
            Self::GrpcStatus(status, _) => status != code::OK,
            Self::Error => true,
        }
    }

    /// The default judgement.
    #[inline]
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Error => Outcome::Failure,
            Self::GrpcStatus(code::INTERNAL, fields) if blames_request(fields) => Outcome::Neutral,
            // The service has understood, and says no. Any caller could get these.
            Self::Head(StatusCode::NOT_IMPLEMENTED | StatusCode::HTTP_VERSION_NOT_SUPPORTED, _) => {
                Outcome::Success
            }
            Self::Head(status, _) if status.is_server_error() => Outcome::Failure,
            Self::GrpcStatus(
                code::UNKNOWN
                | code::DEADLINE_EXCEEDED
                | code::INTERNAL
                | code::UNAVAILABLE
                | code::DATA_LOSS,
                _,
            ) => Outcome::Failure,
            Self::Head(StatusCode::TOO_MANY_REQUESTS, _)
            | Self::GrpcStatus(code::RESOURCE_EXHAUSTED, _) => Outcome::Neutral,
            Self::GrpcStatus(code::CANCELLED, _) => Outcome::Abandoned,
            Self::Head(..) | Self::GrpcStatus(..) => Outcome::Success,
        }
    }
}
