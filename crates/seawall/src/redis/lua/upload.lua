-- Adds a chunk to a bitmap that is being sent. Gives 0 if the earlier chunks have been lost.
local offset, chunk = tonumber(ARGV[1]), ARGV[2]

if redis.call('STRLEN', KEYS[1]) ~= offset then
  return 0
end
redis.call('APPEND', KEYS[1], chunk)
redis.call('EXPIRE', KEYS[1], 60)
return 1
