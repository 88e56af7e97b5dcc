-- ARGV[1] is the filter's shape as the caller has it.
local state, live, recent, shape = KEYS[1], KEYS[2], KEYS[3], ARGV[1]

-- Changes with a restart or a failover, either of which may have lost writes.
local function server()
  local info = redis.call('INFO', 'server', 'replication')
  return string.match(info, 'run_id:(%x+)') .. string.match(info, 'master_replid:(%x+)')
end

-- The number of rebuilds, or nil if a part is missing or of another shape.
local function rebuilds()
  local found = redis.call('HMGET', state, 'shape', 'rebuilds')
  local count = tonumber(found[2])
  if found[1] ~= shape or not count or redis.call('EXISTS', live, recent) < 2 then
    return nil
  end
  return count
end

local function has_every_insert()
  return rebuilds() and redis.call('HGET', state, 'server') == server()
end

local function unload()
  redis.call('UNLINK', state, live, recent)
end

