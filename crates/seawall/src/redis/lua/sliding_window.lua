-- A sliding window is a list of the times of its latest calls, oldest first, in microseconds. Each
-- call takes one token. After the point, a time can have the tokens that earlier calls took beyond
-- that, in 16 digits, and then those that this call did, in 10. So any run of calls is summed from
-- its two ends. The list starts with a call at time 0 once some tokens have been given back.
local function sliding_window(update)
  local key, interval, count, cost = update.key, update.interval, update.burst, update.cost
  local window, length = math.ceil(update.period / 1000), redis.call('LLEN', update.key)

  -- A call's time, and the extra tokens taken before it and up to its end.
  local function call_at(index)
    local time, extras = string.match(redis.call('LINDEX', key, index) or '', '^(%d*)%.?(%d*)')
    local before, own = tonumber(string.sub(extras, 1, 16)) or 0, tonumber(string.sub(extras, 17)) or 0
    return tonumber(time) or 0, before, before + own
  end
  local latest, _, extra = call_at(-1)
  update.is_credited = redis.call('LINDEX', key, 0) == '0'
  local earlier_life = redis.call('PTTL', key)

  local function push(time, tokens)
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
  if latest > now + math.ceil(update.longest_wait / 1000) then
    local step, calls = latest - now, redis.call('LRANGE', key, 0, -1)
    redis.call('UNLINK', key)
    for _, entry in ipairs(calls) do
      local time, extras = string.match(entry, '^(%d*)(.*)$')
      redis.call('RPUSH', key, text(math.max((tonumber(time) or 0) - step, 0)) .. extras)
    end
    latest = now
  end

  local oldest, kept = first_within(now), math.max(count, length)
  local missing = math.min(math.floor(update.known_debt / interval), count) - tokens_from(oldest)
  if missing > 0 and has_lost(update, 0) then
    push(math.max(now - math.floor(update.known_age / 1000), latest), missing)
  end

  -- The call's turn comes when enough tokens have left the window, and not before the latest turn.
  local turn = update.operation == 'take' and math.max(now, when_down_to(count - cost), latest) or now
  local meter = {wait = (turn - now) * 1000}

  function meter.spend() push(math.max(now, latest), cost) end

  function meter.take()
    if cost > 0 then
      push(turn, cost)
    end
    return 0
  end

  function meter.reset()
    redis.call('UNLINK', key)
    length, latest, extra, oldest = 0, 0, 0, 0
  end

  -- The sums in the calls after those that are refunded change too, so they are pushed again.
  function meter.refund(taken_at)
    local tokens, later = taken_at + window > now and cost or 0, {}
    while tokens > 0 and length > oldest do
      local time, before, after = call_at(-1)
      local own = after - before + 1
      local refunded = time <= taken_at and math.min(own, tokens) or 0
      if own > refunded then
        table.insert(later, {time, own - refunded})
      end
      redis.call('RPOP', key)
      length, tokens = length - 1, tokens - refunded
    end
    latest, _, extra = call_at(-1)
    for index = #later, 1, -1 do
      push(unpack(later[index]))
    end
  end

  function meter.save()
    -- The oldest token counts for the share of the window that it has left.
    local taken = math.min(tokens_from(turn == now and oldest or first_within(turn)), count)
    local share = math.min((when_down_to(taken - 1) - turn) / window, 1)
    local debt = taken > 0 and (taken - 1) * interval + math.ceil(share * interval) or 0

    -- A key may go back to a larger or longer plan, so then neither the list nor its life is shortened.
    redis.call('LTRIM', key, math.max(length - kept, update.has_plans and 0 or oldest), -1)
    local life = math.max(math.ceil((latest + window - now) / 1000) + 1, earlier_life, 1)
    if update.is_credited and redis.call('LINDEX', key, 0) ~= '0' then
      redis.call('LPUSH', key, '0')
    end
    redis.call('PEXPIRE', key, text(life))
    return meter.wait + debt, 0
  end

  return meter
end

