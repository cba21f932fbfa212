-- Saves a table of each number's largest prime factor, for the server to map.
local shstore = require "shstore"

local largest = shstore.new("int32", 1e6)
for prime = 2, #largest do
  if largest[prime] == 0 then
    for multiple = prime, #largest, prime do
      largest[multiple] = prime
    end
  end
end

-- A server that has the old file mapped keeps it until its next reload.
local path = assert(arg[1], "usage: sieve.lua FILE")
assert(largest:save(path .. ".new"))
assert(os.rename(path .. ".new", path))
