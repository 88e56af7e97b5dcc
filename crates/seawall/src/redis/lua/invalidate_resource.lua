local channel, invalidated = ARGV[1], ARGV[2]

redis.call('UNLINK', KEYS[1])
return redis.call('PUBLISH', channel, invalidated)
