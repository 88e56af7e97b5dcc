-- The place in hand: the hash of one resource, and one of its variants.
local key, variant

-- Calls `act` for each place, and gives what it returns. KEYS has the hashes, and ARGV has for each
-- its variant and then the arguments of `act`.
local function each_place(act)
  local width, replies = #ARGV / #KEYS, {}
  for index = 1, #KEYS do
    local last = index * width
    key, variant = KEYS[index], ARGV[last - width + 1]
    replies[index] = act(unpack(ARGV, last - width + 2, last))
  end
  return replies
end

-- When the record was written, or 0 if there is none.
local function written_at()
  local meta = string.gsub(redis.call('HGET', key, 'm:' .. variant) or '', ' expired$', '')
  return tonumber(string.match(meta, '^(%d+) %d+ %x*$')) or 0
end

-- Who holds the lease, until when, and whether anyone has been refused it.
local function lease(of)
  local owner, expires, wanted = string.match(redis.call('HGET', key, 'l:' .. (of or variant)) or '', '^(%x+) (%d+) (%d)$')
  return owner, tonumber(expires) or 0, wanted == '1'
end

local function drop(other)
  redis.call('HDEL', key, 'v:' .. other, 'm:' .. other, 'e:' .. other)
end

local function keep_for(millis)
  if redis.call('PTTL', key) < tonumber(millis) then
    redis.call('PEXPIRE', key, millis)
  end
end

local function set_lease(owner, expires, wanted)
  redis.call('HSET', key, 'l:' .. variant, owner .. ' ' .. text(expires) .. (wanted and ' 1' or ' 0'))
  keep_for(text(math.ceil((expires - now) / 1000)))
end

