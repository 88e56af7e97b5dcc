return each_place(function(owner, millis)
  local holder, _, wanted = lease()
  if holder ~= owner then
    return 0
  end
  set_lease(owner, now + millis * 1000, wanted)
  return 1
end)
