-- The Unix epoch was this long after a Monday began.
local SINCE_MONDAY = 3 * 86400 * 1000000
-- A key's life is rounded, so it can outlast its window by this much with no debt to carry.
local ROUNDING = 5000
-- A lease takes at most one token in so many of those that are left, so the last are taken one by one.
local LEASE_SHARE = 16

local function fixed_window(update)
  local interval, count, cost = update.interval, math.max(update.burst, 1), update.cost
  local period = math.ceil(update.period / 1000)
  local new_end = now + period - (update.shape == 'calendar' and (now + SINCE_MONDAY) % period or 0)
  local time, debt, was, was_window = read_bucket(update)
  local spent, ends, changed = 0, new_end, false

  if was_window then
    spent, ends = math.floor(debt / was + 0.5), time
    if now >= ends then
      local passed = math.floor((now - ends) / period) + 1
      local is_carried = now + redis.call('PTTL', update.key) * 1000 > ends + ROUNDING
      spent, ends = is_carried and math.max(spent - passed * count, 0) or 0, ends + passed * period
    end
  elseif time then
    spent, changed = math.ceil(math.max(debt - math.max(now - time, 0) * 1000, 0) / was), true
  end

  -- A key may go back to its earlier plan, so a call that takes nothing leaves that plan's window alone.
  if was ~= interval and not update.has_plans then
    spent, changed = math.min(spent, count), was ~= nil
  end
  if spent == 0 then
    ends = new_end
  elseif ends > new_end and was == interval then
    -- The clock has gone back.
    changed = true
  end
  if has_lost(update, (spent + 0.5) * interval) then
    spent, changed = math.floor(update.known_debt / interval + 0.5), true
    ends = math.min(ends, now + math.max(period - math.floor(update.known_age / 1000), 1))
  end

  local windows = math.max(math.floor((spent + cost - 1) / count), 0)
  local meter = {wait = windows > 0 and math.min((ends + (windows - 1) * period - now) * 1000, MAX_DEBT) or 0}
  -- What a larger plan allowed is no debt under this one.
  local is_forgiven = windows > 1 and not changed and redis.call('PTTL', update.key) * 1000 < ends - now + ROUNDING
  if is_forgiven then
    meter.wait = (ends - now) * 1000
  end
  local is_refund = false
  local function set(tokens)
    spent, changed = math.min(math.max(tokens, 0), math.floor(MAX_DEBT / interval)), true
  end

  function meter.spend() set(spent + cost) end
  function meter.reset() set(0) end

  function meter.refund(taken_at)
    if taken_at >= ends - period then
      is_refund = not changed and time == ends
      set(spent - cost)
    end
  end

  function meter.take()
    -- A call that waits for a later window takes all its tokens from that one.
    local leased = math.max(math.min(update.lease, math.floor((count - spent - cost) / LEASE_SHARE)), 0)
    if cost > 0 then
      set((is_forgiven and count or math.max(spent, windows * count)) + cost + leased)
    end
    return leased
  end

  function meter.save()
    if is_refund or (changed and spent == 0) then
      -- Its life stays as it was, whatever plan this call is on.
      write_bucket(update, '0' .. text(ends), spent * (was or interval), was or interval, 1)
    elseif changed then
      ends = math.min(ends, new_end)
      local life = ends - now + math.floor((spent - 1) / count) * period
      write_bucket(update, '0' .. text(ends), spent * interval, interval, math.ceil(life / 1000) + 1)
    end
    return math.min(spent * interval, MAX_DEBT), (ends - now) * 1000
  end

  return meter
end

