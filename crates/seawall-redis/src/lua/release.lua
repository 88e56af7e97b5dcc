local owner, channel, released, record, stamp, tags, millis = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7], ARGV[8]
local MAX_FIELDS = 2 * 1024

-- An invalidation deletes the lease with the rest, so this also fences a load that it outdated.
local holder, _, wanted = lease()
if holder ~= owner then
  return 0
end

if record == '' then
  redis.call('HDEL', key, 'v:' .. variant, 'm:' .. variant)
elseif record then
  while redis.call('HLEN', key) > MAX_FIELDS do
    local field = redis.call('HRANDFIELD', key)
    local other = string.sub(field, 3)
    redis.call('HDEL', key, field, 'v:' .. other, 'm:' .. other)
  end
  local written = math.max(now, meta() + 1)
  -- Written before the lease is deleted: a full Redis refuses only a script's first write.
  redis.call('HSET', key, 'v:' .. variant, record, 'm:' .. variant, text(written) .. ' ' .. stamp .. ' ' .. tags)
  keep_for(millis)
end
redis.call('HDEL', key, 'l:' .. variant)
if wanted then
  redis.call('PUBLISH', channel, released)
end
return 1
