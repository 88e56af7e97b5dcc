#!lua flags=allow-oom
-- With that line Redis refuses this script as a replica, when it cannot save, or with too few
-- replicas. Those refuse an invalidation too, which a full server does not.
local channel, beat = ARGV[1], ARGV[2]

-- The channel's name is under the namespace, so it can stand for a key.
if not redis.acl_check_cmd('UNLINK', channel) or not redis.acl_check_cmd('ZADD', channel, 0, '') then
  return redis.error_reply('NOPERM this user may not write')
end
return {redis.call('PUBLISH', channel, beat), redis.call('INFO', 'server', 'replication')}
