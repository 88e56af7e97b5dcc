return invalidations(KEYS[1], tonumber(ARGV[1]), function() return {ARGV[2]} end)
