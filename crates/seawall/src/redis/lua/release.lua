local owner, channel, released, record, stamp, tags, millis = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6], ARGV[7], ARGV[8]
local MAX_FIELDS = 3 * 1024

-- An invalidation deletes the lease with the rest, so this also fences a load that it outdated.
local holder, _, wanted = lease()
if holder ~= owner then
  return 0
end

if record == '' then
  drop(variant)
elseif record then
  while redis.call('HLEN', key) > MAX_FIELDS do
    local field = redis.call('HRANDFIELD', key)
    redis.call('HDEL', key, field)
    drop(string.sub(field, 3))
  end
  local written = math.max(now, meta() + 1)
  -- Written before the lease is deleted: a full Redis refuses only a script's first write.
  redis.call('HSET', key, 'v:' .. variant, record, 'm:' .. variant, text(written) .. ' ' .. stamp .. ' ' .. tags)
  redis.call('HSET', key, 'e:' .. variant, text(now + millis * 1000))
  keep_for(millis)
end
redis.call('HDEL', key, 'l:' .. variant)
sweep()
if wanted then
  redis.call('PUBLISH', channel, released)
end
return 1
