-- The hash lives as long as its last variant, so the others must be dropped as they expire.
local function sweep()
  local FIELDS_OF_ONE, SWEEP_EVERY = 4, 1000000
  if redis.call('HLEN', key) <= FIELDS_OF_ONE then
    return
  end
  local swept = tonumber(redis.call('HGET', key, 'swept')) or 0
  if math.abs(now - swept) < SWEEP_EVERY then
    return
  end
  -- A delete comes first, after which a full Redis lets the script write.
  redis.call('HDEL', key, 'swept')
  for _, field in ipairs(redis.call('HKEYS', key)) do
    local kind, other = string.sub(field, 1, 2), string.sub(field, 3)
    if kind == 'v:' then
      local ends = tonumber(redis.call('HGET', key, 'e:' .. other))
      if not ends then
        redis.call('HSET', key, 'e:' .. other, text(now + redis.call('PTTL', key) * 1000))
      elseif ends <= now then
        drop(other)
      end
    elseif kind == 'l:' and other ~= variant and select(2, lease(other)) <= now then
      redis.call('HDEL', key, field)
    end
  end
  if redis.call('EXISTS', key) == 1 then
    redis.call('HSET', key, 'swept', text(now))
  end
end

