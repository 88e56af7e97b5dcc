//! A server at a base URL, as an endpoint for a balancer.

mod balancer;
mod blame;
mod client;
mod confine;
mod connector;
mod health;
mod http1;
mod http2;
mod socket;
#[cfg_attr(not(feature = "client-tls"), path = "no_tls.rs")]
mod tls;

use std::{
    convert::Infallible,
    error::Error,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response, Uri, Version,
    header::HOST,
    uri::{Authority, Scheme},
};
use seawall_core::{BoxFuture, Rejection, check::BadSetting, protocol::Call};
use tower::{BoxError, Service, ServiceExt};

pub(super) use self::blame::{is_failure_to_connect, was_closed_while_idle};
pub use self::{
    balancer::{UpstreamBalancerExt, UpstreamBuilderExt},
    client::HyperClient,
    health::HealthCheck,
};
use self::{
    blame::{RequestAtFault, rejection_for, was_hung_up_on},
    http2::StreamPermit,
    tls::Handshake,
};
use crate::{
    balance::Tls,
    http::{
        Body, Http, HttpCall,
        delivery::{Unserved, give_up},
        request::Resender,
        transport::unsent,
    },
};

/// What its rejections give as their layer.
const NAME: &str = "upstream";

/// Sends requests to one base URL, whatever their own scheme and authority.
///
/// It never fails. A call that gets no answer is a response with a [`Rejection`] in its extensions,
/// whose `source` names the cause:
///
/// | Cause | Rejection | HTTP | Counts against the server |
/// |---|---|---|---|
/// | The server cannot be reached, has a bad certificate, or breaks off | `Unreachable` | 502 | yes |
/// | It speaks only the other version of HTTP, or hyper refuses the request | `Unsendable` | 502 | no |
/// | The caller's body is malformed or breaks off, which only [`HyperClient`] can tell | `UploadBroken` | 400 | no |
/// | There is a base path, and the target is `*`, a CONNECT, or has a `..` segment, encoded or not | `OutsideBasePath` | 400 | no |
///
/// A call that the server never saw, as when it retires a connection, is sent again whatever its method.
/// So is a GET or a HEAD, once, if the server hangs up without a word. That needs a body that
/// [can be rebuilt](crate::http::RequestBody), of which no more than 256 KiB has been sent.
///
/// [`HyperClient`] retires an idle HTTP/1 connection after 50 s, or before the server's
/// `Keep-Alive: timeout`. It opens another HTTP/2 connection when each has 100 streams, or as many as
/// the server allows. A response's head can have 64 KiB and 1,000 fields, in either version.
///
/// If a server breaks off before it has ever answered, [`HyperClient`] sends it `OPTIONS *` to learn
/// which version it speaks. Over TLS, ALPN says so.
///
/// These responses are made inside any layer, so a layer's `render` does not see them. Its
/// `render_with` does.
#[derive(Clone, Debug)]
pub struct Upstream<C = HyperClient> {
    base: Arc<Base>,
    client: C,
}

#[derive(Clone, Debug)]
struct Base {
    scheme: Scheme,
    authority: Authority,
    /// Without a slash at its end.
    path: String,
}

impl Base {
    /// An error never repeats a URL that may hold a password.
    fn parse(url: &str) -> Result<Self, InvalidUrl> {
        let url = url.trim();
        if url.contains('@') {
            return Err(InvalidUrl("a base URL must not hold credentials".into()));
        }
        let parsed = url.parse::<Uri>().ok().filter(|url| url.query().is_none()).and_then(|url| {
            let (scheme, authority) = (url.scheme()?.clone(), url.authority()?.clone());
            let has_port =
                authority.port().is_some() || authority.host().len() == authority.as_str().len();
            let is_http = scheme == Scheme::HTTP || scheme == Scheme::HTTPS;
            (is_http && has_port).then(|| Self {
                scheme,
                authority,
                path: url.path().trim_end_matches('/').into(),
            })
        });
        parsed.ok_or_else(|| {
            InvalidUrl(format!("{url:?} is not a base URL such as \"http://10.0.0.1:8080\""))
        })
    }

    /// `None` for `http://`.
    fn handshake(&self, tls: Option<&Tls>) -> Result<Option<Handshake>, InvalidUrl> {
        (self.scheme == Scheme::HTTPS)
            .then(|| Handshake::new(tls, self.authority.host()))
            .transpose()
    }

    /// The host and port to connect to.
    fn address(&self) -> String {
        let usual_port = if self.scheme == Scheme::HTTPS { 443 } else { 80 };
        format!("{}:{}", self.authority.host(), self.authority.port_u16().unwrap_or(usual_port))
    }

    /// The host that the caller named stays in `Host`, which the server sees over HTTP/1.
    fn redirect<B>(&self, request: &mut Request<B>) -> Result<(), BoxError> {
        if let Some(named) =
            request.uri().authority().filter(|_| !request.headers().contains_key(HOST))
        {
            let host =
                HeaderValue::from_str(named.as_str().rsplit('@').next().unwrap_or_default())?;
            request.headers_mut().insert(HOST, host);
        }
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        let uri = match request.uri().path_and_query() {
            Some(target) if self.path.is_empty() => uri.path_and_query(target.clone()),
            target => uri.path_and_query(format!(
                "{}{}",
                self.path,
                target.map_or("/", |target| target.as_str())
            )),
        };
        *request.uri_mut() = uri.build()?;
        Ok(())
    }
}

/// A base URL that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidUrl(String);

impl InvalidUrl {
    fn of(self, setting: &'static str) -> BadSetting {
        BadSetting { setting, problem: self.0 }
    }
}

impl std::fmt::Display for InvalidUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for InvalidUrl {}

impl Upstream {
    /// A server that is called in each request's own version of HTTP. `https://` needs the
    /// `client-tls` feature, and a certificate from an authority that the system trusts.
    pub fn new(base_url: &str) -> Result<Self, InvalidUrl> {
        Self::open(base_url, None)
    }

    /// The same, with these settings if the URL is `https://`.
    #[cfg(feature = "client-tls")]
    pub fn with_tls(base_url: &str, tls: &Tls) -> Result<Self, InvalidUrl> {
        Self::open(base_url, Some(tls))
    }

    pub(crate) fn open(base_url: &str, tls: Option<&Tls>) -> Result<Self, InvalidUrl> {
        let base = Base::parse(base_url)?;
        let handshake = base.handshake(tls)?;
        Ok(Self::at(base.address(), base, handshake))
    }

    fn at(address: String, base: Base, handshake: Option<Handshake>) -> Self {
        Self { base: Arc::new(base), client: HyperClient::new(address, handshake) }
    }
}

impl<C> Upstream<C> {
    /// A server that is called through a client of your own.
    pub fn with_client(base_url: &str, client: C) -> Result<Self, InvalidUrl> {
        Ok(Self { base: Arc::new(Base::parse(base_url)?), client })
    }
}

impl<C, B, R> Service<Request<B>> for Upstream<C>
where
    C: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Send + 'static,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    type Response = Response<Body<R>>;
    type Error = Infallible;
    type Future = BoxFuture<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let (call, client) =
            (HttpCall::new(&Http::default(), &request).inheriting(&request), self.client.clone());
        if call.is_grpc {
            *request.version_mut() = Version::HTTP_2;
        }
        let is_confined = self.base.path.is_empty() || !confine::may_escape(&request);
        let redirected = if is_confined {
            self.base
                .redirect(&mut request)
                .map_err(|error| rejection_for(&RequestAtFault::Refused(error).into()))
        } else {
            Err(Rejection::OutsideBasePath)
        };
        Box::pin(async move {
            match redirected {
                Ok(()) => send(client, request, call).await,
                Err(why) => call.reject_as(&NAME.into(), why),
            }
        })
    }
}

async fn send<C, B, R>(
    mut client: C,
    mut request: Request<B>,
    call: HttpCall,
) -> Result<Response<Body<R>>, Infallible>
where
    C: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>>,
    B: 'static,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    let (is_safe, mut kept) =
        (request.method().is_safe(), Resender::keep_unless_kept(&mut request));
    loop {
        let sending = async {
            client.ready().await.map_err(Into::into)?.call(request).await.map_err(Into::into)
        };
        let error: BoxError = match sending.await {
            Ok(mut response) => {
                let stream = response.extensions_mut().remove::<StreamPermit>();
                let mut result = Ok(response.map(Body::new));
                stream.into_iter().for_each(|stream| call.watch(&mut result, stream));
                return result;
            }
            Err(error) => error,
        };
        let why = rejection_for(&error);
        let unserved = unsent(&*error)
            .or_else(|| (is_safe && was_hung_up_on(&error)).then_some(Unserved::Dropped))
            .filter(|_| matches!(why, Rejection::Unreachable(_)));
        // Only a balancer has somewhere else to go after a refusal.
        let again = unserved
            .filter(|why| *why != Unserved::Refused)
            .and_then(|why| kept.as_mut()?.again(why));
        if let Some(again) = again
            && let Some(again) = again.await
        {
            request = again;
            continue;
        }
        let Ok::<Response<Body<R>>, Infallible>(mut response) = call.reject_as(&NAME.into(), why);
        unserved.into_iter().for_each(|why| _ = response.extensions_mut().insert(why));
        if kept.is_some() {
            give_up(&mut response);
        }
        return Ok(response);
    }
}
