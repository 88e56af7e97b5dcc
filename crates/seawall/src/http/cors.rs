//! Letting web pages read a rejection, which a browser otherwise shows them as a network error.

use http::{
    HeaderMap, HeaderValue, Uri,
    header::{
        ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN,
        ACCESS_CONTROL_EXPOSE_HEADERS, ORIGIN, VARY,
    },
};
use seawall_core::check::BadSetting;

const ANY: &str = "*";
const EXPOSED: HeaderValue = HeaderValue::from_static(
    "retry-after, ratelimit, ratelimit-policy, grpc-status, grpc-message, grpc-retry-pushback-ms",
);

/// The origins whose pages may read rejections, as browsers write them.
#[derive(Clone, Default)]
pub(crate) struct CorsOrigins(Vec<String>);

impl CorsOrigins {
    pub(crate) fn add(
        &mut self,
        origins: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), BadSetting> {
        for origin in origins {
            let origin = origin.as_ref();
            self.0.push(serialized(origin.trim()).ok_or_else(|| BadSetting {
                setting: "cors_origins",
                problem: format!(
                    r#"{origin:?} is not "*", or an origin such as "https://app.example""#
                ),
            })?);
        }
        Ok(())
    }

    /// The `Access-Control-Allow-Origin` for a request with these headers, if it gets one.
    #[inline]
    pub(super) fn allowed(&self, headers: &HeaderMap) -> Option<Box<HeaderValue>> {
        let origin = self.0.first().and_then(|_| headers.get(ORIGIN))?;
        if self.0.iter().any(|listed| origin == listed) {
            return Some(Box::new(origin.clone()));
        }
        self.0.iter().any(|listed| listed == ANY).then(|| Box::new(HeaderValue::from_static(ANY)))
    }
}

/// In lower case, with no default port and no path.
fn serialized(origin: &str) -> Option<String> {
    if origin == ANY {
        return Some(ANY.into());
    }
    let uri: Uri = origin.to_ascii_lowercase().parse().ok()?;
    let (scheme, host) = (uri.scheme_str()?, uri.host().filter(|host| !host.contains('*'))?);
    let port =
        uri.port_u16().filter(|port| !matches!((scheme, port), ("http", 80) | ("https", 443)));
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    (uri.path() == "/" && uri.query().is_none()).then(|| format!("{scheme}://{host}{port}"))
}

pub(super) fn allow(headers: &mut HeaderMap, origin: &HeaderValue) {
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED);
    headers.append(VARY, HeaderValue::from_static("origin"));
    if origin != ANY {
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
}
