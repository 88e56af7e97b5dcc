sweep()
local written, stamp, tags, expired = meta()
local record = stamp and redis.call('HGET', key, 'v:' .. variant)
if not record then
  return {written, 0, '', '', '', 0}
end
return {written, math.max(now - written, 0), stamp, tags, record, expired}
