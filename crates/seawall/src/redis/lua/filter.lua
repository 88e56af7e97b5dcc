-- ARGV[1] is the filter's shape as the caller has it.
local state, live, recent, earlier, shape = KEYS[1], KEYS[2], KEYS[3], KEYS[4], ARGV[1]

-- The server's run id and replication id, and whether it has been a replica.
local function server()
  local info = redis.call('INFO', 'server', 'replication')
  local identity = string.match(info, 'run_id:(%x+)') .. string.match(info, 'master_replid:(%x+)')
  return identity, string.match(info, 'master_replid2:0*[1-9a-f]')
end

-- A restart or a failover may have lost writes. A new replication id for a backup has not.
local function continues(known)
  local identity, was_replica = server()
  return known == identity or (not was_replica and string.sub(known or '', 1, 40) == string.sub(identity, 1, 40))
end

-- The number of rebuilds, or nil if an insert may have been lost or the shape is another.
local function rebuilds()
  local found = redis.call('HMGET', state, 'shape', 'server', 'rebuilds')
  if found[1] == shape and redis.call('EXISTS', live, recent, earlier) == 3 and continues(found[2]) then
    return tonumber(found[3])
  end
end

-- Makes sure that inserts are recorded. A lineage lasts for as long as none can have been lost.
local function record_inserts(lineage)
  -- A write that changes nothing, after which a full Redis lets the script go on.
  redis.call('HDEL', state, 'none')
  if not rebuilds() then
    redis.call('UNLINK', state, live)
    for _, bitmap in ipairs({live, recent, earlier}) do
      redis.call('SET', bitmap, '', 'NX')
    end
    redis.call('HSET', state, 'shape', shape, 'server', (server()), 'lineage', lineage, 'rebuilds', 0)
  end
end

