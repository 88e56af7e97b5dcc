//! The names of headers and of gRPC methods, as people write them.

use http::HeaderName;
use seawall_core::{
    settings::{Unit, text},
    words,
};
use serde_json::Value;

use crate::http::{Audience, address::ForwardingHeader};

words!(Audience { "public" => Public, "headers" => Headers });
words!(ForwardingHeader { "x_forwarded_for" => XForwardedFor, "forwarded" => Forwarded });

/// Declares a [`Unit`] for the text that a function accepts and tidies.
macro_rules! checked_text {
    ($name:ident, $expected:literal, $parse:expr) => {
        #[derive(Clone, PartialEq)]
        pub(crate) struct $name(String);

        impl Unit for $name {
            const EXPECTED: &str = $expected;

            fn read(value: &Value) -> Option<Self> {
                $parse(&text(value)?).map(Self)
            }

            fn write(&self) -> Value {
                self.0.write()
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }
    };
}

checked_text!(Header, "the name of a header", header);
checked_text!(Method, r#"a method such as "/package.Service/Method""#, one_method);
checked_text!(
    Methods,
    r#"a method such as "/package.Service/Method", or "/package.Service/*""#,
    methods
);

fn header(text: &str) -> Option<String> {
    Some(text.parse::<HeaderName>().ok()?.to_string())
}

fn one_method(text: &str) -> Option<String> {
    methods(text).filter(|path| !path.ends_with('*'))
}

fn methods(text: &str) -> Option<String> {
    let (service, method) = text.trim_start_matches('/').split_once('/')?;
    let is_name = |name: &str| !name.is_empty() && !name.contains(['/', ' ', '*']);
    (is_name(service) && (is_name(method) || method == "*")).then(|| format!("/{service}/{method}"))
}
