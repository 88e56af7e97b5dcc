//! Keeping requests under a base path.

use http::{Method, Request};

/// Whether a server could take the request's target to be outside a path that is put before it.
pub(super) fn may_escape<B>(request: &Request<B>) -> bool {
    let path = request.uri().path();
    request.method() == Method::CONNECT || !path.starts_with('/') || climbs(path)
}

/// Servers differ: some decode before they split, take `\` for `/`, or drop what follows a `;`.
fn climbs(path: &str) -> bool {
    if !path.contains("..") && !path.contains('%') {
        return false;
    }
    let escapes = [("%2e", "."), ("%2f", "/"), ("%5c", "/"), ("%3b", ";")];
    let decoded = escapes
        .into_iter()
        .fold(path.to_ascii_lowercase(), |path, (escape, plain)| path.replace(escape, plain));
    decoded.split(['/', '\\']).any(|segment| segment.split(';').next() == Some(".."))
}
