local upload, stamp, bytes, generation, grace = KEYS[5], ARGV[2], tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5])
local lineage, rebuilds_then = string.match(stamp, '^(%x+) (%d+)$')

local rebuilds_now = rebuilds()
if not rebuilds_now or redis.call('HGET', state, 'lineage') ~= lineage or redis.call('STRLEN', upload) ~= bytes then
  redis.call('UNLINK', upload)
  return 0
end

if rebuilds_now == tonumber(rebuilds_then) then
  redis.call('BITOP', 'OR', live, upload, recent, earlier)
  redis.call('HSET', state, 'rebuilds', rebuilds_now + 1, 'generation', generation)
  if now - (tonumber(redis.call('HGET', state, 'rotated')) or 0) >= grace then
    redis.call('RENAME', recent, earlier)
    redis.call('SET', recent, '')
    redis.call('HSET', state, 'rotated', text(now))
  end
else
  -- A rebuild that finished in the meantime may have taken inserts with it.
  redis.call('BITOP', 'OR', live, upload, live)
end
redis.call('UNLINK', upload)
return 1
