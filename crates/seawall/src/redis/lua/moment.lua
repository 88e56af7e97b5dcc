-- KEYS[1] is a cache's invalidations. A new one is later than all before it, whatever the clock says.
local key = KEYS[1]
local latest = tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]) or 0
local moment = text(math.max(now, latest + 1))

