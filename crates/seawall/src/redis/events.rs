//! The messages on the events channel. `docs/redis.md` lists them.
//!
//! Words are only ever added at the end, where an instance that does not know them ignores them.

use std::fmt::Arguments;

use fred::types::Value;

use crate::{
    redis::{keys::escaped, session::Context},
    store::{Change, Digest, Event, Place, Target},
};

/// A message as it is read.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Message<'a> {
    /// Escaped.
    pub(crate) cache: &'a str,
    /// `None` if it cannot be read.
    pub(crate) event: Option<Event>,
    /// Channels are common to all databases.
    pub(crate) database: Option<u8>,
    /// In a cluster each node passes the message on.
    pub(crate) id: Option<u64>,
}

/// Each of these gives the channel and the message, as a script takes them.
impl Context {
    pub(crate) fn changed(&self, cache: &str, change: Change) -> [Value; 2] {
        match change {
            Change::Invalidate(Target::Resource(name)) => {
                self.notice(cache, format_args!("resource {name}"))
            }
            Change::Invalidate(Target::Tag(tag)) => self.notice(cache, format_args!("tag {tag}")),
            Change::Invalidate(Target::Everything) => {
                self.notice(cache, format_args!("everything"))
            }
            Change::Expire(name) => self.notice(cache, format_args!("resource {name} expired")),
        }
    }

    pub(crate) fn seized(
        &self,
        Place { cache, resource, .. }: &Place,
        owner: Digest,
    ) -> [Value; 2] {
        self.notice(cache, format_args!("seized {resource} {owner}"))
    }

    pub(crate) fn released(
        &self,
        Place { cache, resource, variant }: &Place,
        finished: bool,
    ) -> [Value; 2] {
        let how = if finished { "finished" } else { "abandoned" };
        self.notice(cache, format_args!("{how} {resource} {variant}"))
    }

    pub(crate) fn lost(&self, cache: &str) -> [Value; 2] {
        self.notice(cache, format_args!("lost"))
    }

    fn notice(&self, cache: &str, words: Arguments<'_>) -> [Value; 2] {
        let (cache, database) = (escaped(cache), self.listeners.database);
        let message = format!("{cache} {words} db={database} id={}", fastrand::u64(..));
        [self.keys.events().into(), message.into()]
    }
}

impl<'a> Message<'a> {
    pub(crate) fn parse(message: &'a [u8]) -> Self {
        let words: Vec<_> = str::from_utf8(message).unwrap_or_default().split(' ').collect();
        let value = |name| words.iter().find_map(|word| word.strip_prefix(name));
        Self {
            cache: words[0],
            event: event(&words[1..]),
            database: value("db=").and_then(|number| number.parse().ok()),
            id: value("id=").and_then(|number| number.parse().ok()),
        }
    }
}

fn event(words: &[&str]) -> Option<Event> {
    let digest = |hex| Some(Digest(u128::from_str_radix(hex, 16).ok()?.to_be_bytes()));
    Some(match *words {
        ["resource", name, "expired", ..] => Event::Expired(digest(name)?),
        ["resource", name, ..] => Event::Invalidated(Target::Resource(digest(name)?)),
        ["tag", tag, ..] => Event::Invalidated(Target::Tag(digest(tag)?)),
        ["everything", ..] => Event::Invalidated(Target::Everything),
        ["seized", name, owner, ..] => {
            Event::Seized { resource: digest(name)?, owner: digest(owner)? }
        }
        [how @ ("finished" | "abandoned"), name, variant, ..] => Event::Released {
            resource: digest(name)?,
            variant: digest(variant)?,
            finished: how == "finished",
        },
        ["lost", ..] => Event::DataLost,
        _ => return None,
    })
}
