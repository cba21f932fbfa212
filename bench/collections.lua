--- How often storages drive the collector. This has a process to itself, since the memory that
--- earlier work reached would lower the count.
local bench = require "bench.support"
local shstore = require "shstore"
local tables = require "bench.support.tables"

--- The cycles that end while 4 GiB of storages are made, in 8 MiB pieces, and given to `finish`.
local function count_collections(finish)
  collectgarbage()
  local cycles, is_counting = -1, true
  local function count()
    if is_counting then
      cycles = cycles + 1
      getmetatable(newproxy(true)).__gc = count
    end
  end
  count()
  for _ = 1, 512 do
    finish(shstore.new("uint8", 2 ^ 23):fill(1))
  end
  is_counting = false
  return cycles
end

for _, way in ipairs {
  { name = "dropped", finish = function() end, at_most = 14 },
  { name = "released", finish = shstore.new("uint8", 0).release, at_most = 0 },
} do
  local name = ("Collections for 4 GiB of %s storages, beside 100 MB of tables"):format(way.name)
  if bench.is_wanted(name) then
    local records = tables.make(100e6)
    local value = count_collections(way.finish)
    bench.figure { name = name, value = value, unit = "collections", at_most = way.at_most }
    assert(#records > 0)
  end
end
