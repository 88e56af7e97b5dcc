-- The lineage lasts for as long as no insert can have been lost.
local lineage = ARGV[2]

if not has_every_insert() then
  unload()
  redis.call('SET', live, '')
  redis.call('SET', recent, '')
  redis.call('HSET', state, 'shape', shape, 'server', server(), 'lineage', lineage, 'rebuilds', 0)
end
return redis.call('HGET', state, 'lineage') .. ' ' .. rebuilds()
