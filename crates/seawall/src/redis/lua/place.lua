-- KEYS[1] is the hash of one resource, and ARGV[1] one of its variants.
local key, variant = KEYS[1], ARGV[1]

-- When the record was written, its load's stamp, its tags, and whether it has been expired.
local function meta()
  local fields, expiries = string.gsub(redis.call('HGET', key, 'm:' .. variant) or '', ' expired$', '')
  local written, stamp, tags = string.match(fields, '^(%d+) (%d+) (%x*)$')
  return tonumber(written) or 0, stamp, tags, expiries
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

