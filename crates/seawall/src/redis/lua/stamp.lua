-- KEYS[1] is a cache's invalidations: a sorted set of tags by when each was last invalidated.
-- Every record has the tag `*`. A load's stamp is the latest of these times.

-- If the set has been lost, so has the knowledge of what is outdated. So all that is older is.
if not redis.call('ZSCORE', KEYS[1], '*') then
  redis.call('ZADD', KEYS[1], text(now), '*')
end
return text(tonumber(redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2]))
