local key, channel, expired = KEYS[1], ARGV[1], ARGV[2]

-- A delete comes first, after which a full Redis lets the script write.
redis.call('HDEL', key, '')
for _, field in ipairs(redis.call('HKEYS', key)) do
  local kind = string.sub(field, 1, 2)
  if kind == 'l:' then
    redis.call('HDEL', key, field)
  elseif kind == 'm:' then
    local meta = string.gsub(redis.call('HGET', key, field), ' expired$', '')
    redis.call('HSET', key, field, meta .. ' expired')
  end
end
return redis.call('PUBLISH', channel, expired)
