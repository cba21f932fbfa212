--- Conversions and fills, for bench/convert.lua and for the comparison with peers.
local bench = require "bench.support"
local shstore = require "shstore"

local cases = { COUNT = 2 ^ 20 }

-- Every type holds the whole numbers below this exactly.
local PERIOD = 251

--- A case that calls `work` over and over.
---@return bench.Case
function cases.repeating(name, work)
  return {
    name = name,
    run = function(n)
      for _ = 1, n do
        work()
      end
    end,
  }
end

---@param scale? number
---@return bench.Case
function cases.copy(from_type, to_type, scale)
  local from, to = shstore.new(from_type, cases.COUNT), shstore.new(to_type, cases.COUNT)
  local divisor = math.max(scale or 1, 1)
  for i = 1, #from do
    from[i] = (i - 1) % PERIOD / divisor
  end
  local name = ("%s to %s%s"):format(from_type, to_type, scale and ", scaled" or "")
  local case = cases.repeating(name, function()
    to:copy(from, scale)
  end)
  local tolerance = not scale and 0 or to_type:find "int" and 1 or 1e-6
  function case.teardown()
    for i = 1, #to do
      assert(math.abs(tonumber(to[i]) - from[i] * (scale or 1)) <= tolerance, "wrong result")
    end
  end
  return case
end

---@return bench.Comparison
function cases.fill(name, bytes)
  local storage = shstore.new("float32", bytes / 4)
  local ours = cases.repeating("fill", function()
    storage:fill(1.5)
  end)
  function ours.teardown()
    for i = 1, #storage do
      assert(storage[i] == 1.5, "wrong result")
    end
  end
  return {
    name = name,
    bytes = bytes,
    cases = { ours, bench.limits.memset(bytes) },
    targets = { { case = "fill", against = "memset", within = 1.1 } },
  }
end

return cases
