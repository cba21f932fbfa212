local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

describe("making a private storage", function()
  it("raises when memory stays out, at whichever allocation that begins", function()
    probes.each_call({ action = "fail_onward" }, function(probe)
      local ok, problem = probe:pcall(shstore.new, "uint8", 100, { shared = false })
      assert.equal(probe:fired() == nil, ok)
      assert(ok or problem:find "memory", problem)
    end)
  end)

  it("does so in a script that is armed through its environment", function()
    local script = 'require("shstore").new("uint8", 100, { shared = false })'
    local probe = probes.new("fail_onward", 1)
    local child = support.start(script, { env = probe:env() })
    assert.matches("memory", child:wait().stderr)
    assert.equal(child.pid, select(2, probe:fired()))
  end)
end)
