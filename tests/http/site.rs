//! An origin whose responses the URL describes.

use std::convert::Infallible;

use axum::{
    Router,
    body::Body,
    extract::{Query, Request},
    response::Response,
    routing::any,
};
use seawall_testkit::{Calls, http::trickle, ms};
use tokio::time::sleep;
use tower::{Layer, Service};

/// `/?status=404&delay=50&cache-control=max-age=60` gives that status after 50 ms, with that
/// header. `chunks` and `pause` give a slow body. Otherwise the body is the call's number, then the
/// request's `x-user`, `authorization` and `cookie`.
pub(crate) fn site(calls: &Calls) -> Router {
    let calls = calls.clone();
    let handler = async move |Query(script): Query<Vec<(String, String)>>, request: Request| {
        let call = calls.enter();
        let get = |name: &str| {
            script.iter().find(|pair| pair.0 == name).map(|pair| pair.1.parse::<u64>().unwrap())
        };
        let who =
            ["x-user", "authorization", "cookie"].map(|name| request.headers().get(name).cloned());
        let who: String =
            who.iter().flatten().map(|value| format!(" {}", value.to_str().unwrap())).collect();
        let status =
            request.headers().get("x-request-id").and_then(|id| id.to_str().ok()?.parse().ok());
        sleep(ms(get("delay").unwrap_or(0))).await;

        let body = match get("chunks") {
            Some(chunks) => trickle(chunks as usize, ms(get("pause").unwrap_or(0))),
            None => Body::from(format!("{}{who}", call.number)),
        };
        let headers = script
            .iter()
            .filter(|(name, _)| !["status", "delay", "chunks", "pause"].contains(&&**name));
        let response = headers
            .fold(Response::builder(), |response, (name, value)| response.header(name, value));
        response.status(status.or(get("status")).unwrap_or(200) as u16).body(body).unwrap()
    };
    Router::new().route("/", any(handler.clone())).route("/{name}", any(handler))
}

/// Makes [`site`] answer with another status. It is a harmless header, so the key stays the same.
pub(crate) const STATUS: &str = "x-request-id";

/// The site behind a layer, on a socket.
pub(crate) async fn serve<L, B>(layer: L) -> (seawall_testkit::http::Server, Calls)
where
    L: Layer<axum::routing::Route> + Clone + Send + Sync + 'static,
    L::Service: Service<Request, Response = Response<B>, Error = Infallible, Future: Send>,
    L::Service: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>> + Send + 'static,
{
    let calls = Calls::default();
    (seawall_testkit::http::Server::start(site(&calls).layer(layer)).await, calls)
}

/// A GET for a service that is called in process.
pub(crate) fn get(path: &str) -> Request {
    Request::get(path).body(Body::empty()).unwrap()
}
