local probes = require "spec.support.probes"
local shstore = require "shstore"

local function new_private()
  return shstore.new("uint8", 100, { shared = false })
end

local function use_the_heap()
  shstore.new("uint8", 100):release()
end

describe("a sweep", function()
  it("fails on a private allocation that is left after every turn", function()
    local kept = {}
    assert.error_matches(function()
      probes.each_call(function()
        kept[#kept + 1] = new_private()
      end)
    end, "leaked %d+ private allocations")
  end)

  it("fails when its probe never fires", function()
    assert.error_matches(function()
      probes.each_step({ prefix = "nowhere." }, function(probe)
        probe:run(use_the_heap)
      end)
    end, "never fired")
  end)

  it("comes back to a step that its numbers passed over", function()
    local function steps_hit(stride)
      local names = {}
      probes.each_step(function(probe)
        probe:rewind(stride * (probe.nth - 1) + 1)
        probe:run(use_the_heap)
        names[probe:fired() or "none"] = true
      end)
      return names
    end
    assert.same(steps_hit(1), steps_hit(1000))
  end)

  it("names the step at which a check failed", function()
    local _, problem = pcall(probes.each_step, function(probe)
      assert.is_true(probe:run(use_the_heap).ok)
    end)
    assert.matches("with the probe at %l+%.[%l_.]+ %(number 1%)", problem)
  end)
end)
