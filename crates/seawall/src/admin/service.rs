//! The admin service's HTTP.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{ALLOW, AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use seawall_core::BoxFuture;
use serde_json::{Map, Value, json};
use subtle::ConstantTimeEq;
use tower::{BoxError, Service};

use super::{Admin, Command, CommandError, digest};

const MAX_COMMAND_SIZE: usize = 16 << 10;
const COMMANDS: &str = "give a `layer`, and a breaker `force`, a limiter `reset`, chaos `enable`, or a cache \
    `invalidate` or `invalidate_tag`";

/// Why a request was not carried out.
struct AdminError(StatusCode, String);

impl<B> Service<Request<B>> for Admin
where
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = BoxFuture<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (admin, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let done = match head.method {
                Method::GET | Method::HEAD => Ok(respond(StatusCode::OK, Some(admin.snapshot()))),
                Method::POST => {
                    let obeyed = admin.obey(&head.headers, body).await;
                    obeyed.map(|()| respond(StatusCode::NO_CONTENT, None))
                }
                _ => Err(AdminError(StatusCode::METHOD_NOT_ALLOWED, "use GET or POST".into())),
            };
            Ok(done.unwrap_or_else(|AdminError(status, error)| {
                respond(status, Some(json!({ "error": error })))
            }))
        })
    }
}

impl Admin {
    async fn obey(
        &self,
        headers: &HeaderMap,
        body: impl http_body::Body<Error: Into<BoxError>>,
    ) -> Result<(), AdminError> {
        self.authorize(headers)?;
        let body = Limited::new(body, MAX_COMMAND_SIZE).collect().await.map_err(|error| {
            let is_long = error.is::<LengthLimitError>();
            let status =
                if is_long { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST };
            AdminError(status, error.to_string())
        })?;
        let (name, command) =
            parse(&body.to_bytes()).map_err(|bad| AdminError(StatusCode::BAD_REQUEST, bad))?;
        let mut started = None;
        self.0.walk(&mut |own, layer| {
            // Limits that are charged together have no snapshot, and one of them may have their name.
            if own == name && !matches!(started, Some(Some(_))) {
                let taken = layer.command(command.clone());
                if taken.is_some() || layer.snapshot().is_some() {
                    started = Some(taken);
                }
            }
        });
        let unknown =
            || AdminError(StatusCode::NOT_FOUND, format!("the layers are {:?}", self.0.names()));
        let started = started
            .ok_or_else(unknown)?
            .ok_or_else(|| AdminError(StatusCode::BAD_REQUEST, COMMANDS.into()))?;
        tracing::info!(layer = name, "a command from an operator");
        started.await.map_err(|error| match error {
            CommandError::Unavailable(problem) => {
                AdminError(StatusCode::SERVICE_UNAVAILABLE, problem)
            }
            error => AdminError(StatusCode::BAD_REQUEST, error.to_string()),
        })
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), AdminError> {
        let Some(token) = self.0.token else {
            return Err(AdminError(
                StatusCode::FORBIDDEN,
                "commands are off: no token is set".into(),
            ));
        };
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        match given {
            Some((_, given)) if digest(given.trim_ascii()).0.ct_eq(&token.0).into() => Ok(()),
            _ => Err(AdminError(StatusCode::UNAUTHORIZED, "send the admin's bearer token".into())),
        }
    }
}

/// The layer's name, and what it is to do.
fn parse(body: &[u8]) -> Result<(String, Command), String> {
    let mut members: Map<_, _> = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    members.retain(|_, value| !value.is_null());
    let (Some(Value::String(name)), 1) = (members.remove("layer"), members.len()) else {
        return Err(COMMANDS.into());
    };
    Ok((name, serde_json::from_value(members.into()).map_err(|error| error.to_string())?))
}

fn respond(status: StatusCode, body: Option<Value>) -> Response<Full<Bytes>> {
    let text = body.as_ref().map_or_else(String::new, |body| format!("{body:#}\n"));
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    let mut set =
        |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    set(CACHE_CONTROL, "no-store");
    body.and_then(|_| set(CONTENT_TYPE, "application/json"));
    match status {
        StatusCode::UNAUTHORIZED => set(WWW_AUTHENTICATE, "Bearer"),
        StatusCode::METHOD_NOT_ALLOWED => set(ALLOW, "GET, HEAD, POST"),
        _ => None,
    };
    response
}
