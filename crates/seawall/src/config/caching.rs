//! The tables of the cache and the coalescer.

use http::HeaderName;

use super::{
    numbers::Number,
    site::Spot,
    table::{set, switch, table},
    units::{GrpcMethod, Size, Text, Time, words},
};
use crate::{ConfigError, HttpCache, HttpCoalesce, cache::AfterWait, http::SharingExt};

words!(AfterWait { "stale" => Stale, "load" => Load, "fail" => Fail });

/// Declares a table as `table!` does, with the keys of the sharing rules as well.
macro_rules! sharing_table {
    ($name:ident live { $($live:tt)* } fixed { $($fixed:tt)* }) => {
        table! {
            $name
            live { $($live)* }
            fixed {
                $($fixed)*
                max_waiters: Number<usize>,
                max_wait: Time,
                max_body_size: Size<usize>,
                max_body_wait: Time,
                credential_headers: Vec<Text<HeaderName>>,
                harmless_headers: Vec<Text<HeaderName>>,
                partition_by_header: Text<HeaderName>,
                unary_methods: Vec<Text<GrpcMethod>>,
            }
        }

        impl $name {
            fn with_rules<B: SharingExt>(&self, mut builder: B) -> B {
                for name in self.harmless_headers.iter().flatten() {
                    builder = builder.harmless_header(&name.0);
                }
                for name in self.credential_headers.iter().flatten() {
                    builder = builder.credential_header(&name.0);
                }
                set!(builder, self => max_body_size, max_body_wait, partition_by_header, unary_methods)
            }
        }
    };
}

sharing_table! {
    CacheTable
    live {
        default_ttl: Time,
        jitter: Number<f64>,
        negative_ttl: Time,
        stale_while_revalidate: Time,
        stale_if_error: Time,
        soft_timeout: Time,
        refresh_ahead: Number<f64>,
        refresh_timeout: Time,
        lease_wait: Time,
        after_lease_wait: Text<AfterWait>,
        outage_ttl: Time,
    }
    fixed {
        max_size: Size<u64>,
        negative_share: Number<f64>,
        max_refreshes: Number<u32>,
        heuristic: bool,
        targeted_header: Text<HeaderName>,
        obey_request_cache_control: bool,
        shared: bool,
        lease: Time,
        max_backlog: Number<usize>,
    }
}

impl CacheTable {
    pub(super) fn build(&self, spot: &Spot<'_>) -> Result<HttpCache, ConfigError> {
        let builder = self.with_rules(HttpCache::builder().name(&spot.name));
        let builder = switch(builder, self.heuristic, SharingExt::heuristic_freshness);
        let builder = switch(
            builder,
            self.obey_request_cache_control,
            SharingExt::obey_request_cache_control,
        );
        let builder = set!(builder, self => max_size, default_ttl, jitter, targeted_header);
        let builder = set!(builder, self => negative_ttl, negative_share, max_waiters, max_wait);
        let builder = set!(builder, self => stale_while_revalidate, stale_if_error, soft_timeout);
        let builder = set!(builder, self => refresh_ahead, refresh_timeout, max_refreshes);
        let builder = set!(builder, self => lease, lease_wait, after_lease_wait);
        let builder = set!(builder, self => outage_ttl, max_backlog);
        let _is_shared = spot.is_shared(self.shared)?;
        #[cfg(feature = "redis")]
        if let Some(redis) = spot.redis().filter(|_| _is_shared) {
            return builder.shared(redis).build();
        }
        builder.build()
    }
}

sharing_table! {
    CoalesceTable
    live {}
    fixed {}
}

impl CoalesceTable {
    pub(super) fn build(&self, spot: &Spot<'_>) -> Result<HttpCoalesce, ConfigError> {
        let builder = self.with_rules(HttpCoalesce::builder().name(&spot.name));
        set!(builder, self => max_waiters, max_wait).build()
    }
}
