-- Reads a cache's invalidations: `*`, `lost`, the latest `count` of them, and those of the tags in
-- each list that `tag_lists()` gives, which are 32 hex digits each. Gives the time after which none is
-- left out, and then names and times in turn.
local function invalidations(key, count, tag_lists)
  local latest, times, seen = redis.call('ZRANGE', key, -count, -1, 'WITHSCORES'), {}, {}
  local function add(name, time)
    seen[name] = true
    if time then
      times[#times + 1] = name
      times[#times + 1] = tonumber(time)
    end
  end
  local function look_up(name)
    if not seen[name] then
      add(name, redis.call('ZSCORE', key, name))
    end
  end

  for index = 1, #latest, 2 do
    add(latest[index], latest[index + 1])
  end
  if #latest < 2 * count then
    return {0, times}
  end
  look_up('*')
  look_up('lost')
  for _, tags in ipairs(tag_lists()) do
    for start = 1, #tags, 32 do
      look_up(string.sub(tags, start, start + 31))
    end
  end
  return {tonumber(latest[2]), times}
end

