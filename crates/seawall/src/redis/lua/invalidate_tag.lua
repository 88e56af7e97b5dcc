local tag, channel, invalidated = ARGV[1], ARGV[2], ARGV[3]
local MAX_TAGS = 100000

-- A delete comes first, after which a full Redis lets the script write.
if tag == '*' or not redis.call('ZSCORE', key, '*') then
  redis.call('UNLINK', key)
  redis.call('ZADD', key, moment, '*')
else
  redis.call('ZREM', key, tag)
  redis.call('ZADD', key, moment, tag)
end

-- `*` is always the oldest. The oldest tag is forgotten by moving `*` up to it.
if redis.call('ZCARD', key) > MAX_TAGS then
  local oldest = redis.call('ZRANGE', key, 1, 1, 'WITHSCORES')
  redis.call('ZREM', key, oldest[1])
  redis.call('ZADD', key, oldest[2], '*')
end
return redis.call('PUBLISH', channel, invalidated)
