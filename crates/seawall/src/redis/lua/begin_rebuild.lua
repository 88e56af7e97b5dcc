record_inserts(ARGV[2])
return table.concat(redis.call('HMGET', state, 'lineage', 'rebuilds'), ' ')
