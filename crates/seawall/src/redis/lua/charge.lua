-- KEYS[1] is a bucket: "1 <when it was written> <its debt then> <the interval then>".
-- The first is in microseconds, and all other times in nanoseconds.
local interval, burst, cost, max_wait = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local has_plans, known_debt, longest_delay = ARGV[5] == '1', tonumber(ARGV[6]), tonumber(ARGV[7])

local written, debt, was = string.match(redis.call('GET', KEYS[1]) or '', '^1 (%d+) (%d+) ([1-9]%d*)$')
debt = debt and math.max(debt - math.max(now - written, 0) * 1000, 0) or 0

-- Under a new quota, as many tokens are spent as before, up to all that it has. A key may
-- go back to a larger plan, so with plans the only bound is what a reply can hold.
local changed = was and was ~= ARGV[1]
if changed then
  debt = math.min(math.ceil(debt / was * interval), has_plans and 2 ^ 61 or burst * interval + max_wait)
end

-- If the clock has gone back, the bucket refills from now. If it has jumped ahead, or the bucket
-- was lost, the caller knows of more debt than a late command could explain.
changed = changed or (written and now < tonumber(written))
if known_debt > debt + longest_delay then
  debt, changed = known_debt, true
end

local wait = math.max(debt + (cost - burst) * interval, 0)
if wait <= max_wait then
  debt = debt + cost * interval
end
if wait <= max_wait or changed then
  local state = string.format('1 %.0f %.0f %s', now, debt, ARGV[1])
  redis.call('SET', KEYS[1], state, 'PX', text(math.ceil(debt / 1000000) + 1))
end
return {wait, debt}
