//! The messages on the events channel, and the caches that hear them.

use parking_lot::Mutex;
use seawall_core::store::{Digest, Event, Listener, Place, Target};

use crate::keys::escaped;

pub(crate) fn invalidated(cache: &str, target: Target) -> String {
    let cache = escaped(cache);
    match target {
        Target::Resource(resource) => format!("{cache} resource {resource}"),
        Target::Tag(tag) => format!("{cache} tag {tag}"),
        Target::Everything => format!("{cache} everything"),
    }
}

pub(crate) fn seized(Place { cache, resource, .. }: &Place, owner: Digest) -> String {
    format!("{} seized {resource} {owner}", escaped(cache))
}

pub(crate) fn released(Place { cache, resource, variant }: &Place, finished: bool) -> String {
    format!(
        "{} {} {resource} {variant}",
        escaped(cache),
        if finished { "finished" } else { "abandoned" }
    )
}

fn parse(message: &[u8]) -> Option<(&str, Event)> {
    let mut words = str::from_utf8(message).ok()?.split(' ');
    let (cache, kind) = (words.next()?, words.next()?);
    let mut digest = || Some(Digest(u128::from_str_radix(words.next()?, 16).ok()?.to_be_bytes()));
    let event = match kind {
        "resource" => Event::Invalidated(Target::Resource(digest()?)),
        "tag" => Event::Invalidated(Target::Tag(digest()?)),
        "seized" => Event::Seized { resource: digest()?, owner: digest()? },
        "everything" => Event::Invalidated(Target::Everything),
        "finished" | "abandoned" => Event::Released {
            resource: digest()?,
            variant: digest()?,
            finished: kind == "finished",
        },
        _ => return None,
    };
    Some((cache, event))
}

/// The caches on one connection.
#[derive(Default)]
pub(crate) struct Audience(Mutex<Seats>);

#[derive(Default)]
struct Seats {
    is_listening: bool,
    /// By escaped name.
    caches: Vec<(String, Listener)>,
}

impl Audience {
    pub(crate) fn add(&self, cache: &str, listener: Listener) {
        let mut seats = self.0.lock();
        if seats.is_listening {
            listener.send(Event::Listening);
        }
        seats.caches.push((escaped(cache).to_string(), listener));
    }

    /// `None` if the message cannot be read.
    pub(crate) fn tell(&self, message: &[u8]) -> Option<()> {
        let (cache, event) = parse(message)?;
        self.0.lock().caches.retain(|(name, listener)| name != cache || listener.send(event));
        Some(())
    }

    pub(crate) fn tell_all(&self, event: Event) {
        let mut seats = self.0.lock();
        seats.is_listening = event == Event::Listening;
        seats.caches.retain(|(_, listener)| listener.send(event));
    }
}
