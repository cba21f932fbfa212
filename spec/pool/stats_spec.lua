local helpers = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local function nothing() end

local function assert_stats(expected, pool)
  for _, key in ipairs { "pending", "running", "done", "failed", "restarts" } do
    expected[key] = expected[key] or 0
  end
  assert.same(expected, pool:stats())
end

helpers.all_starts(describe, "pool:stats", function(new_pool)
  it("counts the jobs that wait, run and have ended, also after the pool has", function()
    local pool, gate = new_pool(), helpers.gate()
    assert_stats({}, pool)
    for _ = 1, 5 do
      pool:submit(helpers.pass, gate)
    end
    helpers.await_arrivals(gate, 2)
    pool:with({ priority = "low" }):submit_to(2, error)
    assert_stats({ pending = 4, running = 2 }, pool:with { priority = "high" })
    helpers.open(gate)
    support.wait_until(function()
      local stats = pool:stats()
      return stats.pending + stats.running == 0
    end)
    assert.equal(6, pool:poll())
    pool:call(nothing)
    pool:parallel_for(2, nothing)
    assert_stats({ done = 8, failed = 1 }, pool:close())
  end)

  it("counts a crash and a timeout as failures, with their restarts at once", function()
    local pool = new_pool()
    pool:submit(helpers.crash):wait()
    assert_stats({ failed = 1, restarts = 1 }, pool)
    pool:with({ timeout = 0.01 }):submit(helpers.pass, helpers.gate()):wait()
    assert_stats({ failed = 2, restarts = 2 }, pool:close())
  end)

  it("counts a cancelled job only while it runs", function()
    local pool, gate = new_pool { workers = 1 }, helpers.gate()
    local running, waiting = pool:submit(helpers.pass, gate), pool:submit(nothing)
    helpers.await_arrivals(gate, 1)
    assert(running:cancel() and waiting:cancel())
    assert_stats({ running = 1 }, pool)
    helpers.open(gate)
    pool:call(nothing)
    pool:submit(helpers.pass, helpers.gate())
    assert_stats({ done = 1 }, pool:kill())
  end)
end)

describe("pool:stats with no workers", function()
  it("counts jobs, and not init", function()
    local pool = shstore.pool { workers = 0, init = nothing }
    pool:submit(error)
    assert.equal(
      1,
      pool:call(function()
        return 1
      end)
    )
    assert_stats({ done = 1, failed = 1 }, pool:close())
  end)
end)
