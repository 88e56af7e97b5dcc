//! The other URLs that the response to a write says have changed (RFC 9111, section 4.4).

use http::{
    HeaderMap, Uri,
    header::{CONTENT_LOCATION, HOST, LOCATION},
};
use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::url::normal_host;

/// Stands for the request's own host while a relative reference is resolved.
const OWN_HOST: &str = "http://own.invalid";
/// Servers write these as they are, like the letters outside ASCII.
const NOT_IN_A_URI: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'^').add(b'{').add(b'|').add(b'}');

pub(super) fn named_in(response: &HeaderMap, uri: &Uri, request: &HeaderMap) -> Vec<Uri> {
    let host = uri.authority().map(|authority| authority.as_str());
    let host = host.or_else(|| request.get(HOST)?.to_str().ok());
    let url =
        |name| resolve(str::from_utf8(response.get(name)?.as_bytes()).ok()?, host, uri.path());
    [LOCATION, CONTENT_LOCATION].into_iter().filter_map(url).collect()
}

/// `None` for a URL on another host or port, or one site could empty the cache of another.
///
/// Either scheme counts: behind a proxy that ends TLS, a server does not know its own.
fn resolve(reference: &str, host: Option<&str>, path: &str) -> Option<Uri> {
    // Queries as servers write them, such as `?f[a]=1`, are often not valid in a URI.
    let (reference, query) =
        reference.split_at(reference.find(['?', '#']).unwrap_or(reference.len()));
    let reference = utf8_percent_encode(reference, NOT_IN_A_URI).to_string();
    let reference = UriReferenceStr::new(&reference).ok()?;
    let is_web =
        |scheme: &str| ["http", "https"].iter().any(|web| web.eq_ignore_ascii_case(scheme));
    let is_here = match reference.authority_str() {
        Some(other) => {
            normal_host(host?.as_bytes()) == normal_host(other.as_bytes())
                && reference.scheme_str().is_none_or(is_web)
        }
        None => reference.scheme_str().is_none(),
    };
    let base = format!("{OWN_HOST}{}", utf8_percent_encode(path, NOT_IN_A_URI));
    let base = UriAbsoluteStr::new(&base).ok().filter(|_| is_here)?;
    format!("{}{query}", reference.resolve_against(base)).parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http::testing::seeded;

    #[test]
    fn a_default_port_and_a_query_with_brackets_are_understood() {
        for reference in ["/j?f[a]=1", "http://shop.test:80/j?f[a]=1#top", "j?f[a]=1"] {
            let url = resolve(reference, Some("shop.test"), "/i").unwrap();
            assert_eq!(url.path_and_query().unwrap(), "/j?f[a]=1");
        }
        assert_eq!(resolve("http://shop.test:81/j", Some("shop.test"), "/i"), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_reference_leads_to_another_host(
            reference in "(https?:)?/{0,3}(shop.test|other.test)?[./@:?#%a-b0-9]{0,12}",
            path in "/[ -~]{0,8}",
        ) {
            if let Some(url) = resolve(&reference, Some("shop.test"), &path) {
                let host = url.authority().unwrap().as_str();
                prop_assert!(host == "shop.test" || OWN_HOST.ends_with(host), "{url}");
            }
        }
    }
}
