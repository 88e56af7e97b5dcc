//! Asking a server whether it is well, over HTTP or by gRPC's health protocol.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, Uri, Version,
    header::{CONTENT_TYPE, HOST, TE},
    uri::Authority,
};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use seawall_core::check::BadSetting;
use tower::ServiceExt;

use super::Upstream;
use crate::http::{
    Body,
    grpc::{self, code},
};

const GRPC_CHECK: &str = "/grpc.health.v1.Health/Check";
/// A `HealthCheckResponse` whose field 1, the status, is SERVING.
const SERVING: [u8; 2] = [0x08, 1];
/// The tag of a `HealthCheckRequest`'s field 1, the service.
const SERVICE_FIELD: u8 = 0x0a;
/// A longer name would need a length of more than one byte.
const MAX_SERVICE_NAME: usize = 127;
const MAX_REPLY: usize = 1024;

/// How a balancer asks each [`Upstream`] whether it is well.
///
/// ```
/// # fn example() -> Result<(), seawall::ConfigError> {
/// use seawall::{balance::HealthCheck, prelude::*};
///
/// let replicas = Balancer::least_loaded().over_urls(["http://10.0.0.1:8080"])?;
/// replicas.check(HealthCheck::path("/health").host("shop.example"))?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct HealthCheck {
    question: Question,
    version: Version,
    host: Option<String>,
    pub(super) every: Duration,
}

#[derive(Clone, Debug)]
enum Question {
    Path(String),
    GrpcService(String),
}

impl HealthCheck {
    /// A GET for this path, which any 2xx passes. A server that answers it as gRPC is asked as by
    /// [`grpc`](Self::grpc) instead, and passes if it lacks that service.
    pub fn path(path: &str) -> Self {
        Self::new(if path == GRPC_CHECK {
            Question::GrpcService(String::new())
        } else {
            Question::Path(path.into())
        })
    }

    /// `grpc.health.v1.Health/Check` for this service, which only SERVING passes. An empty name is the whole server.
    pub fn grpc(service: &str) -> Self {
        Self::new(Question::GrpcService(service.into()))
    }

    fn new(question: Question) -> Self {
        Self { question, version: Version::HTTP_11, host: None, every: Duration::from_secs(5) }
    }

    /// The interval, which is also the time that a check may take. The default is 5 s.
    pub fn every(self, every: Duration) -> Self {
        Self { every, ..self }
    }

    /// The site to ask for, in place of each base URL's own host.
    pub fn host(self, host: &str) -> Self {
        Self { host: Some(host.into()), ..self }
    }

    /// The version of the GET. The default is HTTP/1.1.
    pub fn version(self, version: Version) -> Self {
        Self { version, ..self }
    }

    /// The first setting that is wrong, by the name of its method.
    pub(crate) fn fault(&self) -> Option<BadSetting> {
        let (setting, problem) = match (&self.question, &self.host) {
            (Question::Path(path), _) if !path.starts_with('/') || path.parse::<Uri>().is_err() => {
                ("path", format!("{path:?} is not a path such as \"/health\""))
            }
            (Question::GrpcService(name), _) if name.len() > MAX_SERVICE_NAME => {
                ("grpc", format!("a service's name has at most {MAX_SERVICE_NAME} bytes"))
            }
            (_, Some(host)) if host.parse::<Authority>().is_err() => {
                ("host", format!("{host:?} is not a host such as \"shop.example\""))
            }
            _ => return None,
        };
        Some(BadSetting { setting, problem })
    }

    pub(super) async fn passes(self, upstream: Upstream) -> bool {
        let path = match &self.question {
            Question::Path(path) => path,
            Question::GrpcService(name) => {
                return self.ask_grpc(upstream, name).await == Some(code::OK);
            }
        };
        let request = Request::get(path).version(self.version).body(Full::default());
        match self.send(upstream.clone(), request).await {
            // A gRPC server gives 200 to anything.
            Some(response)
                if response.status().is_success() && grpc::is_content(response.headers()) =>
            {
                matches!(self.ask_grpc(upstream, "").await, Some(code::OK | code::UNIMPLEMENTED))
            }
            response => response.is_some_and(|response| response.status().is_success()),
        }
    }

    /// The call's status. `None` if it has none, or is OK without saying SERVING.
    async fn ask_grpc(&self, upstream: Upstream, service: &str) -> Option<i32> {
        let message =
            grpc::framed(&[&[SERVICE_FIELD, service.len() as u8], service.as_bytes()].concat());
        let request = Request::builder().method(Method::POST).uri(GRPC_CHECK);
        let request = request
            .header(CONTENT_TYPE, grpc::CONTENT)
            .header(TE, "trailers")
            .body(Full::new(message));
        let (head, body) = self.send(upstream, request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY).collect().await.ok()?;
        let status = grpc::status(body.trailers().unwrap_or(&head.headers))?;
        (status != code::OK || body.to_bytes() == grpc::framed(&SERVING)).then_some(status)
    }

    async fn send(
        &self,
        upstream: Upstream,
        request: http::Result<Request<Full<Bytes>>>,
    ) -> Option<Response<Body<Incoming>>> {
        let mut request = request.ok()?;
        if let Some(host) = &self.host {
            request.headers_mut().insert(HOST, HeaderValue::try_from(host).ok()?);
        }
        upstream.oneshot(request).await.ok()
    }
}
