-- KEYS[1] is a sliding window: the times of its latest calls, oldest first, in microseconds. Each
-- call takes one token. After the point, a time can have the tokens that earlier calls took beyond
-- that, in 16 digits, and then those that this call did, in 10. So any run of calls is summed from
-- its two ends. The arguments and the reply are in nanoseconds.
local key, interval, count, cost = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local max_wait, has_plans, known = tonumber(ARGV[4]), ARGV[5] == '1', math.floor(ARGV[6] / interval)
local window, longest_wait = math.ceil(ARGV[7] / 1000), math.ceil(ARGV[8] / 1000)
local known_age = math.floor(ARGV[9] / 1000)
local length = redis.call('LLEN', key)

-- A call's time, and the extra tokens taken before it and up to its end.
local function call_at(index)
  local time, extras = string.match(redis.call('LINDEX', key, index) or '', '^(%d*)%.?(%d*)')
  local before, own = tonumber(string.sub(extras, 1, 16)) or 0, tonumber(string.sub(extras, 17)) or 0
  return tonumber(time) or 0, before, before + own
end
local latest, _, extra = call_at(-1)

local function take(time, tokens)
  local extras = (extra > 0 or tokens > 1) and string.format('.%016.0f%010.0f', extra, tokens - 1) or ''
  length = redis.call('RPUSH', key, text(time) .. extras)
  latest, extra = time, extra + tokens - 1
end

-- The tokens taken from this call on.
local function tokens_from(index)
  if extra == 0 or index == length then
    return length - index
  end
  return length - index + math.max(extra - select(2, call_at(index)), 0)
end

-- The first call for which something holds that then holds for all the rest.
local function first(holds)
  local low, high = 0, length
  while low < high do
    local middle = math.floor((low + high) / 2)
    if holds(middle) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

local function first_within(time)
  return first(function(index) return call_at(index) + window > time end)
end

-- When no more than so many tokens are left in the window.
local function when_down_to(tokens)
  local kept = first(function(index) return tokens_from(index) <= tokens end)
  return kept > 0 and call_at(kept - 1) + window or 0
end

-- No turn is given so far ahead, so the clock has gone back, and the calls go back with it.
if latest > now + longest_wait then
  local step, calls = latest - now, redis.call('LRANGE', key, 0, -1)
  redis.call('UNLINK', key)
  for _, entry in ipairs(calls) do
    local time, extras = string.match(entry, '^(%d*)(.*)$')
    redis.call('RPUSH', key, text(math.max((tonumber(time) or 0) - step, 0)) .. extras)
  end
  latest = now
end

-- The caller has itself taken more than is here if the clock has jumped ahead, or calls were lost.
local oldest, kept = first_within(now), math.max(count, length)
local missing = math.min(known, count) - tokens_from(oldest)
if missing > 0 then
  take(math.max(now - known_age, latest), missing)
end

-- The call's turn comes when enough tokens have left the window, and not before the latest turn.
local turn = math.max(now, when_down_to(count - cost), latest)
local wait = (turn - now) * 1000
if wait <= max_wait and cost > 0 then
  take(turn, cost)
end

-- The oldest token counts for the share of the window that it has left.
local taken = math.min(tokens_from(turn == now and oldest or first_within(turn)), count)
local share = math.min((when_down_to(taken - 1) - turn) / window, 1)
local debt = taken > 0 and (taken - 1) * interval + math.ceil(share * interval) or 0

-- A key may go back to a larger or longer plan, so then neither the list nor its life is shortened.
redis.call('LTRIM', key, math.max(length - kept, has_plans and 0 or oldest), -1)
local life = math.ceil((latest + window - now) / 1000) + 1
if life > math.max(redis.call('PTTL', key), 0) then
  redis.call('PEXPIRE', key, text(life))
end
return {wait, wait + debt}
