//! Redis as a key filter's bitmaps. Plain strings are used, for not every server has Bloom commands.

use std::time::Duration;

use bytes::Bytes;
use fred::types::{FromValue, Value};
use tokio::time::Instant;

use crate::{
    redis::{
        Redis,
        cache::hex,
        script::{self, Script},
    },
    store::{Digest, FilterShape, FilterStore, INSERT_GRACE, Lookup, StoreError, StoreFuture},
};

/// Small enough to be sent well within a command's deadline.
const CHUNK: usize = 256 << 10;
/// The version of the bit positions and the keys' contents.
const FORMAT: u8 = 1;
/// A primary that has not been confirmed for this long may have been deposed, and lack the latest keys.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(3);

impl Redis {
    fn is_confirmed(&self) -> bool {
        let since = Instant::now().checked_sub(CONFIRMED_WITHIN);
        since.is_none_or(|since| self.link().context.listeners.has_heard_since(since))
    }

    async fn on_filter<T: FromValue>(
        &self,
        script: &Script,
        filter: &FilterShape,
        upload: Option<&str>,
        arguments: Vec<Value>,
    ) -> Result<T, StoreError> {
        let parts = ["state", "live", "recent", "earlier"]
            .map(|part| self.link().context.keys.filter(&filter.name, part));
        let keys: Vec<_> = parts.iter().map(String::as_str).chain(upload).collect();
        let shape = format!("{FORMAT} {} {}", filter.bytes, filter.hashes);
        self.link()
            .run(script, &keys, [shape.into()].into_iter().chain(arguments), self.link().patience())
            .await
    }
}

impl FilterStore for Redis {
    fn look_up<'a>(&'a self, filter: &'a FilterShape, bits: &'a [u32]) -> StoreFuture<'a, Lookup> {
        Box::pin(async move {
            Ok(match self.on_filter(&script::LOOK_UP, filter, None, values(bits)).await? {
                (-1, _) => Lookup::Unloaded,
                (0, _) if !self.is_confirmed() => {
                    return Err(StoreError::new("the server may no longer be the primary"));
                }
                (found, generation) => Lookup::Loaded { present: found == 1i8, generation },
            })
        })
    }

    fn insert<'a>(&'a self, filter: &'a FilterShape, bits: &'a [u32]) -> StoreFuture<'a, ()> {
        let arguments = [vec![hex(Digest::unique())], values(bits)].concat();
        Box::pin(self.on_filter(&script::INSERT, filter, None, arguments))
    }

    fn unload<'a>(&'a self, filter: &'a FilterShape) -> StoreFuture<'a, ()> {
        Box::pin(self.on_filter(&script::UNLOAD, filter, None, Vec::new()))
    }

    fn begin_rebuild<'a>(&'a self, filter: &'a FilterShape) -> StoreFuture<'a, String> {
        Box::pin(self.on_filter(&script::BEGIN_REBUILD, filter, None, vec![hex(Digest::unique())]))
    }

    fn finish_rebuild<'a>(
        &'a self,
        filter: &'a FilterShape,
        stamp: &'a str,
        bitmap: &'a [u8],
    ) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let lost =
                || StoreError::new("Redis lost part of the filter while it was being rebuilt");
            let upload = self
                .link()
                .context
                .keys
                .filter(&filter.name, format_args!("upload:{}", Digest::unique()));
            for (offset, chunk) in (0i64..).step_by(CHUNK).zip(bitmap.chunks(CHUNK)) {
                let arguments = [offset.into(), Value::Bytes(Bytes::copy_from_slice(chunk))];
                let added: bool = self
                    .link()
                    .run(&script::UPLOAD, &[&upload], arguments, self.link().patience())
                    .await?;
                added.then_some(()).ok_or_else(lost)?;
            }
            // Any number that Lua holds exactly, and that no earlier rebuild is likely to have had.
            let generation = fastrand::i64(1..1 << 48);
            let arguments = vec![
                stamp.into(),
                (bitmap.len() as i64).into(),
                generation.into(),
                (INSERT_GRACE.as_micros() as i64).into(),
            ];
            let finished: bool =
                self.on_filter(&script::FINISH_REBUILD, filter, Some(&upload), arguments).await?;
            finished.then_some(()).ok_or_else(lost)
        })
    }
}

fn values(bits: &[u32]) -> Vec<Value> {
    bits.iter().map(|bit| Value::Integer((*bit).into())).collect()
}
