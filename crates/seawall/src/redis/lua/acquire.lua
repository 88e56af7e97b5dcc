-- Gives 0 if the lease is granted, -1 if the place has changed, or else how long another holds it.
return each_place(function(owner, millis, version, channel, invalidated)
  if version == '' then
    redis.call('UNLINK', key)
    redis.call('PUBLISH', channel, invalidated)
  else
    if written_at() ~= tonumber(version) then
      return -1
    end
    local holder, expires, wanted = lease()
    if expires > now then
      -- A lease that ends later than a new one would was taken before the clock went back.
      if not wanted or expires > now + millis * 1000 then
        expires = math.min(expires, now + millis * 1000)
        set_lease(holder, expires, true)
      end
      return expires - now
    end
  end
  set_lease(owner, now + millis * 1000, false)
  return 0
end)
