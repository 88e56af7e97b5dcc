-- A bucket is "1 <when it was written> <its debt then> <the interval then>". The first is in
-- microseconds, and the others in nanoseconds. Its marks are leading zeros, so that a reader who knows
-- only buckets finds the same tokens spent. A fixed window has a 0 and its end in the first place, and
-- a second 0 if it carries tokens into later windows.
-- A debt starts with a 0 once some of it has been forgiven.
local function read_bucket(update)
  local time, debt, interval = string.match(redis.call('GET', update.key) or '', '^1 (%d+) (%d+) ([1-9]%d*)$')
  update.is_credited = debt and string.find(debt, '^0%d')
  return tonumber(time), tonumber(debt), tonumber(interval), time and string.match(time, '^00?')
end

-- The life is in milliseconds.
local function write_bucket(update, time, debt, interval, life)
  -- Other instances know of a forgiven debt for as long as the key would have lasted.
  life = update.is_credited and math.max(life, redis.call('PTTL', update.key)) or life
  local state = string.format('1 %s %s%.0f %.0f', time, update.is_credited and '0' or '', debt, interval)
  redis.call('SET', update.key, state, 'PX', text(life))
end

-- The most that a reply can hold.
local MAX_DEBT = 2 ^ 61

-- The caller knows of more debt than this if the bucket was lost or the clock has jumped ahead,
-- unless the debt has been forgiven.
local function has_lost(update, debt)
  return update.known_debt > debt and not update.is_credited
end

local function token_bucket(update)
  local interval, burst, cost = update.interval, update.burst, update.cost
  local written, debt, was, was_window = read_bucket(update)
  if was_window and now >= written then
    debt = debt - burst * was
  end
  debt = debt and math.max(debt - math.max(now - written, 0) * 1000, 0) or 0

  -- Under a new quota, as many tokens are spent as before, up to all that it has. A key may
  -- go back to a larger plan, so with plans there is no such bound.
  local changed = was and (was ~= interval or was_window)
  if changed then
    debt = math.min(math.ceil(debt / was * interval), update.has_plans and MAX_DEBT or burst * interval + update.max_wait)
  end

  -- If the clock has gone back, the bucket refills from now.
  changed = (changed or (written and now < written)) and not update.only_reads
  if has_lost(update, debt + update.longest_delay) then
    debt, changed = update.known_debt, true
  end

  local meter = {wait = math.max(debt + (cost - burst) * interval, 0)}
  local function set(new_debt)
    debt, changed = math.min(math.max(new_debt, 0), MAX_DEBT), true
  end

  function meter.spend() set(debt + cost * interval) end
  function meter.refund() set(debt - cost * interval) end
  function meter.reset() set(0) end

  function meter.take()
    if cost > 0 then
      meter.spend()
    end
    local from = math.max(debt, update.span)
    local leased = math.max(math.min(update.lease, math.floor(burst - from / interval)), 0)
    if leased > 0 then
      set(from + leased * interval)
    end
    return leased
  end

  function meter.save()
    if changed then
      write_bucket(update, text(now), debt, interval, math.ceil(debt / 1000000) + 1)
    end
    return debt, 0
  end

  return meter
end

