-- The Unix epoch was this long after a Monday began.
local SINCE_MONDAY = 3 * 86400 * 1000000
-- A lease takes at most one token in so many of those that are left, so the last are taken one by one.
local LEASE_SHARE = 16

-- Only a window that is marked has a debt to carry, for what a larger quota allowed is no debt under
-- a smaller.
local function fixed_window(update)
  local interval, count, cost = update.interval, math.max(update.burst, 1), update.cost
  local period = math.ceil(update.period / 1000)
  local new_end = now + period - (update.shape == 'calendar' and (now + SINCE_MONDAY) % period or 0)
  local time, debt, was, was_window = read_bucket(update)
  local spent, ends, has_debt, changed = 0, new_end, false, false

  if was_window then
    spent, ends = math.floor(debt / was + 0.5), time
    has_debt = was_window == '00'
    if now >= ends then
      local passed = math.floor((now - ends) / period) + 1
      spent, ends = has_debt and math.max(spent - passed * count, 0) or 0, ends + passed * period
    end
  elseif time then
    spent, changed = math.ceil(math.max(debt - math.max(now - time, 0) * 1000, 0) / was), not update.only_reads
  end
  if spent == 0 then
    ends = new_end
  end

  -- The period has been shortened, or the clock has gone back. A key may return to its earlier
  -- plan, so with plans a call that takes nothing leaves another plan's window alone.
  local ends_late = ends > new_end and (was == interval or not update.has_plans)
  if ends_late then
    ends, has_debt, changed = new_end, false, not update.only_reads
  end
  if was and not update.has_plans and (was ~= interval or ends_late) then
    -- What it has spent is kept, since the old count may come back, or still hold on another instance.
    has_debt, changed = false, true
  end
  if has_lost(update, (spent + 0.5) * interval) then
    spent, has_debt, changed = math.floor(update.known_debt / interval + 0.5), true, true
    ends = math.min(ends, now + math.max(period - math.floor(update.known_age / 1000), 1))
  end

  local function owed() return has_debt and spent or math.min(spent, count) end
  local windows = math.max(math.floor((owed() + cost - 1) / count), 0)
  local meter = {wait = windows > 0 and math.min((ends + (windows - 1) * period - now) * 1000, MAX_DEBT) or 0}
  local is_refund = false
  local function set(tokens)
    spent, changed = math.min(math.max(tokens, 0), math.floor(MAX_DEBT / interval)), true
  end

  function meter.reset() set(0) end

  function meter.spend()
    set(owed() + cost)
    has_debt = true
  end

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
      spent = math.max(spent, windows * count)
      meter.spend()
      set(spent + leased)
    end
    return leased
  end

  function meter.save()
    if is_refund or (changed and spent == 0) then
      -- Its life stays as it was, whatever plan this call is on.
      write_bucket(update, (has_debt and spent > 0 and was_window or '0') .. text(ends), spent * (was or interval), was or interval, 1)
    elseif changed then
      ends = math.min(ends, new_end)
      local later = math.floor((owed() - 1) / count)
      local life = math.ceil((ends - now + later * period) / 1000) + 1
      write_bucket(update, (later > 0 and '00' or '0') .. text(ends), spent * interval, interval, life)
    end
    return math.min(owed() * interval, MAX_DEBT), (ends - now) * 1000
  end

  return meter
end

