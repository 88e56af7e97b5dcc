//! The `Seawall-Context` header, a structured dictionary such as `timeout=280, priority=low, retried`.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use seawall_core::{context::Hints, settings::Unit};
use sfv::{BareItem, Dictionary, ListEntry, Parser};

static CONTEXT: HeaderName = HeaderName::from_static("seawall-context");

/// A header that cannot be read says nothing.
pub(super) fn take(headers: &mut HeaderMap) -> Option<Hints> {
    let value = headers.remove(&CONTEXT)?;
    let fields: Dictionary = Parser::new(value.as_bytes()).parse().ok()?;
    let field = |name: &str| {
        if let ListEntry::Item(item) = fields.get(name)? { Some(&item.bare_item) } else { None }
    };
    let time = |name| {
        let millis = i64::from(field(name)?.as_integer()?);
        millis.try_into().ok().map(Duration::from_millis)
    };
    let flag = |name| field(name).and_then(BareItem::as_boolean) == Some(true);
    Some(Hints {
        timeout: time("timeout"),
        after_upload: time("after-upload"),
        priority: field("priority")
            .and_then(BareItem::as_token)
            .and_then(|name| Unit::read(&name.as_str().into())),
        is_retried: flag("retried"),
        is_probe: flag("probe"),
        caller: None,
    })
}

pub(super) fn put(headers: &mut HeaderMap, hints: Hints) {
    // Rounded up, so that the caller is the first to give up and does not blame the service.
    let millis = |time: Duration| time.as_nanos().div_ceil(1_000_000);
    let fields = [
        hints.timeout.map(|time| format!("timeout={}", millis(time))),
        hints.after_upload.map(|time| format!("after-upload={}", millis(time))),
        hints
            .priority
            .and_then(|priority| Some(format!("priority={}", priority.write().as_str()?))),
        hints.is_retried.then(|| "retried".into()),
        hints.is_probe.then(|| "probe".into()),
    ];
    let text = fields.into_iter().flatten().collect::<Vec<_>>().join(", ");
    match HeaderValue::try_from(text).ok().filter(|value| !value.is_empty()) {
        Some(value) => headers.insert(&CONTEXT, value),
        None => headers.remove(&CONTEXT),
    };
}
