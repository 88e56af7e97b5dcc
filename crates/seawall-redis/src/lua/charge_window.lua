-- KEYS[1] is a sliding window: the times of the latest tokens taken, oldest first, in microseconds.
-- The arguments and the reply are in nanoseconds.
local key, interval, count, cost = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local max_wait, window = tonumber(ARGV[4]), math.ceil(ARGV[5] / 1000)

local function taken_at(index)
  return tonumber(redis.call('LINDEX', key, index)) or 0
end

-- The call's turn comes when enough tokens have left the window, and not before the latest turn.
local turn = math.max(now, taken_at(-(count - cost + 1)) + window, taken_at(-1))
local wait = (turn - now) * 1000
-- The key may go back to a larger or longer plan, so neither the list nor its life is shortened.
if wait <= max_wait then
  local kept = math.max(count, redis.call('LLEN', key))
  for _ = 1, cost do
    redis.call('RPUSH', key, text(turn))
  end
  redis.call('LTRIM', key, -kept, -1)
end
local life = math.ceil((taken_at(-1) + window - now) / 1000) + 1
if life > math.max(redis.call('PTTL', key), 0) then
  redis.call('PEXPIRE', key, text(life))
end

local length = redis.call('LLEN', key)
local gone, beyond = 0, length
while gone < beyond do
  local middle = math.floor((gone + beyond) / 2)
  if taken_at(middle) + window <= turn then
    gone = middle + 1
  else
    beyond = middle
  end
end
return {wait, wait + math.min(length - gone, count) * interval}
