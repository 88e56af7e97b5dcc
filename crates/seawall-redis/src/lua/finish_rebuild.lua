local upload, stamp, bytes, generation = KEYS[4], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local lineage, rebuilds_then = string.match(stamp, '^(%x+) (%d+)$')

if not has_every_insert() or redis.call('HGET', state, 'lineage') ~= lineage or redis.call('STRLEN', upload) ~= bytes then
  redis.call('UNLINK', upload)
  return 0
end

if rebuilds() == tonumber(rebuilds_then) then
  redis.call('BITOP', 'OR', live, upload, recent)
  redis.call('SET', recent, '')
  redis.call('HSET', state, 'rebuilds', rebuilds_then + 1, 'generation', generation)
else
  -- A rebuild that finished in the meantime took the recent keys with it.
  redis.call('BITOP', 'OR', live, upload, live)
end
redis.call('UNLINK', upload)
return 1
