//! Reading a Redis URL. An error never repeats it, for it may hold a password.

use fred::types::config::Config;

/// These values may hold an `@`.
const CREDENTIAL_PARAMETERS: [&str; 3] =
    ["sentinelPassword=", "sentinelServiceName=", "sentinelUsername="];

pub(crate) fn parse(url: &str) -> Result<Config, String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let wants_tls = match scheme.trim_end_matches("-cluster").trim_end_matches("-sentinel") {
        "redis" | "valkey" => false,
        "rediss" | "valkeys" => true,
        _ => return Err("must start with redis://, redis-sentinel:// or redis-cluster://, or with rediss for TLS".into()),
    };
    if has_unescaped_password(rest) {
        return Err(
            "a `/`, `?` or `#` before the `@` cuts the password short: write it as %2F, %3F or %23"
                .into(),
        );
    }
    let query = rest.split_once('?').unwrap_or_default().1;
    if query.split('&').any(|pair| pair.starts_with("sentinelPassword=") && pair.contains('#')) {
        return Err("a `#` cuts the sentinel's password short: write it as %23".into());
    }
    if query.split('&').any(|pair| pair.starts_with("db=") && pair != "db=0") {
        return Err(
            "`db=` has no effect: put the database's number in the path, as redis://host/3".into(),
        );
    }
    let config = Config::from_url(url).map_err(|error| error.details().to_owned())?;
    // fred would only warn, and send the password in the clear.
    if wants_tls && !config.uses_tls() {
        return Err("TLS needs seawall's `redis-tls` feature".into());
    }
    Ok(config)
}

/// Whether an `@` comes after what a parser takes for the end of the host.
fn has_unescaped_password(after_scheme: &str) -> bool {
    let after_host = after_scheme.find(['/', '?', '#']).map_or("", |end| &after_scheme[end..]);
    let may_hold_one = |part: &str| CREDENTIAL_PARAMETERS.iter().any(|name| part.starts_with(name));
    after_host.split(['?', '&', '#']).any(|part| part.contains('@') && !may_hold_one(part))
}
