-- Whether a record is as late as every invalidation of its tags, which are 32 hex digits each.
local stamp, tags = tonumber(ARGV[1]), ARGV[2]

local everything = tonumber(redis.call('ZSCORE', KEYS[1], '*'))
if not everything or everything > stamp then
  return 'void'
end
for start = 1, #tags, 32 do
  if (tonumber(redis.call('ZSCORE', KEYS[1], string.sub(tags, start, start + 31))) or 0) > stamp then
    return 'void'
  end
end
-- `lost` is when invalidations were last lost. A stamp later than all here is from those too.
local lost = tonumber(redis.call('ZSCORE', KEYS[1], 'lost')) or 0
local latest = tonumber(redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2])
return (stamp < lost or stamp > latest) and 'expired' or 'current'
