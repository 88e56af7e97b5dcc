local channel, lost = ARGV[1], ARGV[2]

-- Without `*` every record is void already.
if redis.call('ZSCORE', key, '*') then
  -- A delete comes first, after which a full Redis lets the script write.
  redis.call('ZREM', key, 'lost')
  redis.call('ZADD', key, moment, 'lost')
end
return redis.call('PUBLISH', channel, lost)
