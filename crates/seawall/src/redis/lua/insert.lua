record_inserts(ARGV[2])
for index = 3, #ARGV do
  redis.call('SETBIT', live, ARGV[index], 1)
  redis.call('SETBIT', recent, ARGV[index], 1)
end
return 1
