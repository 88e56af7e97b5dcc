-- Microseconds, which Lua's numbers hold exactly.
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- `..` and `tostring` keep only 14 digits.
local function text(number)
  return string.format('%.0f', number)
end

