local measure = require "bench.support.measure"

describe("a benchmark's rounds", function()
  -- A case that returns a number has timed itself, so no clock is involved.
  local function case_with_stalls(stalls)
    local WAKING, EACH = 1e-4, 1e-6
    return {
      name = "work",
      run = function(n)
        stalls = stalls - 1
        return (stalls >= 0 and 1 or WAKING) + n * EACH
      end,
    }
  end

  for _, stalls in ipairs { 0, 1, 2 } do
    it(("repeat quick work often enough after %d slow calls"):format(stalls), function()
      local times = measure.rounds({ case_with_stalls(stalls) }, 3).work
      assert.is_near(1e-6, measure.summary(times).median, 2e-7)
    end)
  end
end)
