//! The Lua scripts. Every decision is one of them, so that it is atomic and on Redis's clock.

use std::sync::LazyLock;

use bytes::Bytes;

pub(crate) struct Script {
    pub(crate) name: &'static str,
    pub(crate) source: &'static str,
    pub(crate) sha: LazyLock<Bytes>,
}

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)+) => {$(
        pub(crate) static $name: Script = {
            const SOURCE: &str = concat!($(include_str!(concat!("lua/", $file, ".lua"))),+);
            Script { name: stringify!($name), source: SOURCE, sha: LazyLock::new(|| fred::util::sha1_hash(SOURCE).into()) }
        };
    )+};
}

scripts! {
    HEARTBEAT = "heartbeat";
    READ = "clock" "place" "sweep" "invalidations" "read";
    ACQUIRE = "clock" "place" "acquire";
    RENEW = "clock" "place" "renew";
    RELEASE = "clock" "place" "sweep" "release";
    INVALIDATE_RESOURCE = "invalidate_resource";
    EXPIRE_RESOURCE = "expire_resource";
    STAMP = "clock" "stamp";
    VALIDATE = "invalidations" "validate";
    INVALIDATE_TAG = "clock" "moment" "invalidate_tag";
    EXPIRE_ALL = "clock" "moment" "expire_all";
    SERVERS = "servers";
    UPDATE_LIMITS = "clock" "bucket" "fixed_window" "sliding_window" "update_limits";
    LOOK_UP = "filter" "look_up";
    INSERT = "filter" "insert";
    UNLOAD = "unload";
    BEGIN_REBUILD = "filter" "begin_rebuild";
    UPLOAD = "upload";
    FINISH_REBUILD = "clock" "filter" "finish_rebuild";
}
