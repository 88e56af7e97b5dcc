//! Asks the server what it was sent, so that no client is taken at its word.

use seawall::redis::fred::types::Value;
use seawall_testkit::redis::RedisServer;
use tower::BoxError;

const SLOW_THRESHOLD: &str = "slowlog-log-slower-than";
/// Where a slow log entry has the command's words.
const WORDS: usize = 3;

/// The words of an `EVALSHA` that the server ran during the work. A heartbeat has no key.
pub(super) async fn script_call_during(
    server: &RedisServer,
    work: impl Future<Output = Result<(), BoxError>>,
) -> Result<Vec<String>, BoxError> {
    server.text(&format!("CONFIG SET {SLOW_THRESHOLD} 0")).await;
    work.await?;
    // Off, since logging would slow the runs that follow.
    server.text(&format!("CONFIG SET {SLOW_THRESHOLD} -1")).await;

    let log: Value = server.command(["SLOWLOG", "GET", "-1"]).await?;
    let words = |entry: Value| entry.into_array().into_iter().nth(WORDS)?.convert().ok();
    log.into_array()
        .into_iter()
        .filter_map(words)
        .find(|words: &Vec<String>| matches!(&words[..], [name, _, keys, ..] if name == "EVALSHA" && keys == "1"))
        .ok_or_else(|| "the server ran no script".into())
}

/// Does the work, and fails unless the server read and wrote the bucket so many times.
pub(super) async fn charging_exactly<T>(
    server: &RedisServer,
    calls: u32,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    server.text("CONFIG RESETSTAT").await;
    let output = work.await?;
    let statistics = server.text("INFO commandstats").await;
    // The script writes only for a call that it admits.
    for command in ["get", "set"] {
        let ran = times_run(&statistics, command).unwrap_or(0);
        if ran != calls {
            return Err(format!("Redis ran {command} {ran} times, not {calls}").into());
        }
    }
    Ok(output)
}

fn times_run(statistics: &str, command: &str) -> Option<u32> {
    let (_, rest) = statistics.split_once(&format!("cmdstat_{command}:calls="))?;
    rest.split(',').next()?.parse().ok()
}
