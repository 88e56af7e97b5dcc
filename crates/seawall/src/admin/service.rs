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
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tower::{BoxError, Service};

use super::{
    Admin,
    command::{Command, Refusal},
    digest,
};

const MAX_COMMAND_SIZE: usize = 16 << 10;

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
                _ => Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "use GET or POST".into())),
            };
            Ok(done.unwrap_or_else(|Refusal(status, error)| {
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
    ) -> Result<(), Refusal> {
        self.authorize(headers)?;
        let body = Limited::new(body, MAX_COMMAND_SIZE).collect().await.map_err(|error| {
            let is_long = error.is::<LengthLimitError>();
            let status =
                if is_long { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST };
            Refusal(status, error.to_string())
        })?;
        let command: Command = serde_json::from_slice(&body.to_bytes())?;
        let Some(panel) = self.0.layers.get(&command.layer) else {
            let problem = format!("the layers are {:?}", self.0.layers.keys());
            return Err(Refusal(StatusCode::NOT_FOUND, problem));
        };
        command.run(panel.control.as_ref()).await
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = self.0.token else {
            return Err(Refusal(StatusCode::FORBIDDEN, "commands are off: no token is set".into()));
        };
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        match given {
            Some((_, given)) if digest(given.trim_ascii()).0.ct_eq(&token.0).into() => Ok(()),
            _ => Err(Refusal(StatusCode::UNAUTHORIZED, "send the admin's bearer token".into())),
        }
    }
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
