--- Topics beside iceoryx, whose cost does not depend on the size of what it publishes.
local cases = require "bench.cases.topic"

local NAME, WITHIN = "iceoryx, polling", 1.5

---@param compare function as in compare.lua
---@param iceoryx bench.Peer?
return function(compare, iceoryx)
  for _, size in ipairs(cases.SIZES) do
    local comparison = cases.of_size(size)
    comparison.targets = {}
    for i = 2, iceoryx and #comparison.cases or 0 do
      comparison.targets[i - 1] =
        { case = comparison.cases[i].name, against = NAME, within = WITHIN }
    end
    compare(comparison, { { iceoryx, "polling", name = NAME, within = WITHIN } })
  end
end
