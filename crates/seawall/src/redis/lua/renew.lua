local owner, millis = ARGV[2], ARGV[3]

local holder, _, wanted = lease()
if holder ~= owner then
  return 0
end
set_lease(owner, now + millis * 1000, wanted)
return 1
