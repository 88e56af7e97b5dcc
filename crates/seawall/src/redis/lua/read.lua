-- ARGV has a variant for each place. Gives the time, each place's `m:` and `v:` fields in turn, and
-- if the cache's invalidations follow the places in KEYS, those that bear on the records.
local fields, tag_lists, meta_field, value_field = {}, {}
for index = 1, #ARGV do
  key = KEYS[index]
  if variant ~= ARGV[index] then
    variant = ARGV[index]
    meta_field, value_field = 'm:' .. variant, 'v:' .. variant
  end
  -- A batch is of typed values, which have no other variants to drop.
  if #ARGV == 1 then
    sweep()
  end
  local found = redis.call('HMGET', key, meta_field, value_field)
  fields[2 * index - 1], fields[2 * index] = found[1], found[2]
  tag_lists[#tag_lists + 1] = string.match(found[1] or '', '^%d+ %d+ (%x+)')
end
return {now, fields, KEYS[#ARGV + 1] ~= nil and invalidations(KEYS[#ARGV + 1], 2, tag_lists)}
