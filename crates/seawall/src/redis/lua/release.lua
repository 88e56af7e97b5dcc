local MAX_FIELDS = 3 * 1024

-- `action` is `write`, `delete`, or `keep` to leave the record as it is.
return each_place(function(owner, channel, released, action, record, stamp, tags, millis)
  -- An invalidation deletes the lease with the rest, so this also fences a load that it outdated.
  local holder, _, wanted = lease()
  if holder ~= owner then
    return 0
  end

  if action == 'delete' then
    drop(variant)
  elseif action == 'write' then
    while redis.call('HLEN', key) > MAX_FIELDS do
      local field = redis.call('HRANDFIELD', key)
      redis.call('HDEL', key, field)
      drop(string.sub(field, 3))
    end
    local meta = text(math.max(now, written_at() + 1)) .. ' ' .. stamp .. ' ' .. tags
    -- Written before the lease is deleted: a full Redis refuses only a script's first write.
    redis.call('HSET', key, 'v:' .. variant, record, 'm:' .. variant, meta, 'e:' .. variant, text(now + millis * 1000))
    keep_for(millis)
  end
  redis.call('HDEL', key, 'l:' .. variant)
  sweep()
  if wanted then
    redis.call('PUBLISH', channel, released)
  end
  return 1
end)
