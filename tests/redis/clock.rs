//! Redis's clock steps. To a script that is the same as every stored time moving the other way.

use std::time::Duration;

use seawall::prelude::*;
use seawall_testkit::{Job, Origin, eventually, redis::RedisServer, secs};

use crate::{
    fleet::{fill, fresh, get, instances, lasting},
    limit::{admitted, shared},
};

const DAY: Duration = secs(86_400);
const STEP: &str = r#"
local function moved(text)
  return (string.gsub(text, '%f[%d]%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%f[^%x]', function(time)
    return string.format('%.0f', time - ARGV[1])
  end))
end
for _, key in ipairs(redis.call('KEYS', '*')) do
  local kind = redis.call('TYPE', key).ok
  if kind == 'string' then
    redis.call('SET', key, moved(redis.call('GET', key)))
  elseif kind == 'list' then
    for index, entry in ipairs(redis.call('LRANGE', key, 0, -1)) do
      redis.call('LSET', key, index - 1, moved(entry))
    end
  elseif kind == 'zset' then
    for _, member in ipairs(redis.call('ZRANGE', key, 0, -1)) do
      redis.call('ZINCRBY', key, -ARGV[1], member)
    end
  elseif string.find(key, '{') then
    for _, field in ipairs(redis.call('HKEYS', key)) do
      if string.sub(field, 1, 2) ~= 'v:' then
        redis.call('HSET', key, field, moved(redis.call('HGET', key, field)))
      end
    end
  end
end"#;

#[derive(Clone, Copy)]
enum Direction {
    Ahead,
    Back,
}

async fn step_a_day(server: &RedisServer, direction: Direction) {
    let sign = if let Direction::Back = direction { "-" } else { "" };
    let micros = format!("{sign}{}", DAY.as_micros());
    server.command::<()>(["EVAL", STEP, "0", &micros]).await.unwrap();
}

#[tokio::test]
async fn a_step_back_locks_nobody_out_and_refills_nothing() {
    for limit in [RateLimit::per(2, secs(3)), RateLimit::per(2, secs(3)).sliding_window()] {
        let server = RedisServer::start().await;
        let (one, other) = (shared(&server, limit.clone()).await, shared(&server, limit).await);
        assert_eq!(admitted(&one, 2).await, 2);
        step_a_day(&server, Direction::Back).await;
        assert_eq!(admitted(&other, 2).await, 0);
        eventually("it refills", async || admitted(&other, 1).await == 1).await;
    }
}

#[tokio::test]
async fn a_step_ahead_gives_no_free_tokens() {
    for limit in [RateLimit::per_hour(5), RateLimit::per_hour(5).sliding_window()] {
        let server = RedisServer::start().await;
        let (one, other) = (shared(&server, limit.clone()).await, shared(&server, limit).await);
        assert_eq!(admitted(&one, 3).await, 3);
        step_a_day(&server, Direction::Ahead).await;
        assert_eq!([admitted(&one, 1).await, admitted(&other, 9).await], [1, 1]);
    }
}

#[tokio::test]
async fn after_a_step_back_invalidations_hold_and_new_values_are_shared() {
    let (server, origin) = (RedisServer::start().await, Origin::new());
    let [writer] = instances(&server, lasting).await;
    fill(&writer, 0..2).await;
    step_a_day(&server, Direction::Back).await;
    writer.invalidate_tag("parity 0").await.unwrap();

    let [reader] = instances(&server, lasting).await;
    assert_eq!([fresh(&reader, 0..1).await, fresh(&reader, 1..2).await], [0, 1]);
    assert_eq!(get(&writer, &origin, Job::OK).await, get(&reader, &origin, Job::OK).await);
}
