-- Whether a record is as late as every invalidation of its tags, which are 32 hex digits each.
local stamp, tags = tonumber(ARGV[1]), ARGV[2]

local everything = tonumber(redis.call('ZSCORE', KEYS[1], '*'))
if not everything or everything > stamp then
  return 0
end
for start = 1, #tags, 32 do
  if (tonumber(redis.call('ZSCORE', KEYS[1], string.sub(tags, start, start + 31))) or 0) > stamp then
    return 0
  end
end
return 1
