-- Gives -1 if the filter cannot say, and otherwise 1 or 0, with the generation.
if (rebuilds() or 0) == 0 then
  return {-1, 0}
end
local generation = tonumber(redis.call('HGET', state, 'generation'))
for index = 2, #ARGV do
  if redis.call('GETBIT', live, ARGV[index]) == 0 then
    return {0, generation}
  end
end
return {1, generation}
