package.path = "examples/love/?.lua;" .. package.path
dofile "examples/love/conf.lua"
