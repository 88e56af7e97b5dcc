//! The `Seawall-Context` header, a structured dictionary such as `timeout=280, priority=low, retried`.

use std::{fmt::Write, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use seawall_core::{context::Hints, settings::Unit};
use serde_json::Value;
use sfv::{BareItem, Dictionary, ListEntry, Parser};

static CONTEXT: HeaderName = HeaderName::from_static("seawall-context");
const USUAL_LENGTH: usize = 48;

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
    let mut text = String::with_capacity(USUAL_LENGTH);
    for (name, time) in [("timeout", hints.timeout), ("after-upload", hints.after_upload)] {
        // Rounded up, so that the caller is the first to give up and does not blame the service.
        if let Some(millis) = time.map(|time| time.as_nanos().div_ceil(1_000_000) as u64) {
            _ = write!(text, "{name}={millis}, ");
        }
    }
    if let Some(Value::String(priority)) = hints.priority.map(|priority| priority.write()) {
        text.extend(["priority=", &priority, ", "]);
    }
    text.extend(hints.is_retried.then_some("retried, "));
    text.extend(hints.is_probe.then_some("probe, "));
    match text.strip_suffix(", ").and_then(|text| HeaderValue::from_str(text).ok()) {
        Some(value) => headers.insert(&CONTEXT, value),
        None => headers.remove(&CONTEXT),
    };
}
