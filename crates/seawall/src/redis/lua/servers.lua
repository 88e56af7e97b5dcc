-- KEYS[1] has the identity of each server that a cache's records are on. ARGV has any new ones.
for index = 1, #ARGV, 2 do
  -- A delete comes first, after which a full Redis lets the script write.
  redis.call('HDEL', KEYS[1], ARGV[index])
  redis.call('HSET', KEYS[1], ARGV[index], ARGV[index + 1])
end
return redis.call('HGETALL', KEYS[1])
