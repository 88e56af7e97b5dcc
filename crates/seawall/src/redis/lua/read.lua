-- ARGV has a variant for each place. Gives the time, each place's `m:` and `v:` fields in turn, and
-- if the cache's invalidations follow the places in KEYS, those that bear on the records.
local fields, tag_lists = {}, {}
for index = 1, #ARGV do
  key, variant = KEYS[index], ARGV[index]
  -- A batch is of typed values, which have no other variants to drop.
  if #ARGV == 1 then
    sweep()
  end
  local found = redis.call('HMGET', key, 'm:' .. variant, 'v:' .. variant)
  fields[2 * index - 1], fields[2 * index] = found[1], found[2]
  tag_lists[#tag_lists + 1] = string.match(found[1] or '', '^%d+ %d+ (%x+)')
end
return {now, fields, KEYS[#ARGV + 1] ~= nil and invalidations(KEYS[#ARGV + 1], 2, tag_lists)}
