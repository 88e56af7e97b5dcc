-- Each update has a key and thirteen arguments, and gets four numbers. Their times are in
-- nanoseconds. ARGV[1] is the longest that a command can have been under way. After the updates come a
-- channel and a message for each reset.
local SHAPES = {bucket = token_bucket, fixed = fixed_window, calendar = fixed_window, sliding = sliding_window}
local NUMBERS = {'interval', 'burst', 'cost', 'max_wait', 'has_plans', 'known_debt', 'known_age', 'period', 'longest_wait', 'lease', 'span'}

local updates, is_admitted = {}, true
for index = 1, #KEYS do
  local at = 2 + (index - 1) * (2 + #NUMBERS)
  local update = {key = KEYS[index], shape = ARGV[at], operation = ARGV[at + 1]}
  for offset, name in ipairs(NUMBERS) do
    update[name] = tonumber(ARGV[at + 1 + offset])
  end
  update.has_plans, update.longest_delay = update.has_plans == 1, tonumber(ARGV[1])
  -- It may not know the key's plan, so it must not leave the bucket converted to its own.
  update.only_reads = update.has_plans and update.cost == 0
  update.meter = SHAPES[update.shape](update)
  -- This is set only now, so that what Redis has lost is written back before any is forgiven.
  update.is_credited = update.is_credited or update.operation == 'refund' or update.operation == 'reset'
  is_admitted = is_admitted and (update.operation ~= 'take' or update.meter.wait <= update.max_wait)
  updates[index] = update
end

local reply = {}
for _, update in ipairs(updates) do
  local meter, operation, leased = update.meter, update.operation, 0
  if operation == 'take' then
    leased = is_admitted and meter.take() or 0
  else
    -- A refund is told when its tokens were taken.
    meter[operation](now - math.floor(update.span / 1000))
  end
  local debt, window_left = meter.save()
  for _, number in ipairs({operation == 'take' and meter.wait or 0, debt, leased, window_left}) do
    table.insert(reply, number)
  end
end
for at = 2 + #KEYS * (2 + #NUMBERS), #ARGV, 2 do
  redis.call('PUBLISH', ARGV[at], ARGV[at + 1])
end
return reply
