-- Setting a bit would bring an evicted bitmap back, empty.
if not rebuilds() then
  unload()
  return 0
end
-- A write that changes nothing, after which a full Redis lets the script go on.
redis.call('HDEL', state, 'none')
for index = 2, #ARGV do
  redis.call('SETBIT', live, ARGV[index], 1)
  redis.call('SETBIT', recent, ARGV[index], 1)
end
return 1
