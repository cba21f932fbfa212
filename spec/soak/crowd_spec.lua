--- The limit on workers, reached with real ones. That takes seconds, so it runs with the soak.
local support = require "spec.support"

describe("a pool with the most workers", function()
  it("runs a job in each, replaces one, and closes", function()
    local script = [[
      local pool = require("shstore").pool { workers = 1024 }
      local function id() return require("shstore").worker().id end
      assert(pool:submit_to(1024, os.exit, 1):wait())
      for i, found in ipairs(pool:broadcast(id)) do assert(found == i) end
      assert(pool:call(math.abs, -1) == 1)
      pool:close()
    ]]
    support.allow_seconds(300)
    support.start(script):get(280)
  end)
end)
