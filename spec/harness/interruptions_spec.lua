local interruptions = require "spec.support.interruptions"
local support = require "spec.support"

local function make_three_tables()
  return {}, {}, {}
end

describe("a sweep", function()
  it("of errors strikes at each instruction and each allocation", function()
    local counts = {}
    interruptions.each_error(function(strike)
      local ok, problem = strike(make_three_tables)
      if not ok then
        counts[problem] = (counts[problem] or 0) + 1
      end
    end)
    assert.equal(4, counts["interrupted!"])
    assert.equal(3, counts["not enough memory"])
  end)

  it("of errors fails a call that swallows one", function()
    local problem = support.error_of(interruptions.each_error, function(strike)
      strike(function()
        pcall(make_three_tables)
      end)
    end)
    assert.matches("swallowed", problem)
  end)

  it("of finalizers runs one at each turn of the collector, inside C functions too", function()
    local inside = 0
    interruptions.each_finalizer(function(strike)
      strike(function()
        inside = inside + (debug.traceback():find "gsub" and 1 or 0)
      end, function()
        return (("abc"):gsub(".", {}))
      end)
    end)
    assert.is_true(inside >= 3)
  end)
end)
