unload()
return 0
