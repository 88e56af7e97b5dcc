-- ARGV has the number of places, and then their variants, of which the last holds for the rest. Gives
-- the time, each place's `m:` and `v:` fields in turn, and if the cache's invalidations follow the
-- places in KEYS, those that bear on the records.
local count, fields, meta_field, value_field = tonumber(ARGV[1]), {}
for index = 1, count do
  key = KEYS[index]
  if ARGV[index + 1] then
    variant = ARGV[index + 1]
    meta_field, value_field = 'm:' .. variant, 'v:' .. variant
  end
  -- A batch is of typed values, which have no other variants to drop.
  if count == 1 then
    sweep()
  end
  local found = redis.call('HMGET', key, meta_field, value_field)
  fields[2 * index - 1], fields[2 * index] = found[1], found[2]
end

local function tag_lists()
  local lists = {}
  for index = 1, 2 * count, 2 do
    lists[#lists + 1] = string.match(fields[index] or '', '^%d+ %d+ (%x+)')
  end
  return lists
end
return {now, fields, KEYS[count + 1] ~= nil and invalidations(KEYS[count + 1], 2, tag_lists)}
