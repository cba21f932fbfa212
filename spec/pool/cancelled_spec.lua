local helpers = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local function spin_until_cancelled(gate)
  gate:atomic_add(1, 1)
  while not shstore.cancelled() do
  end
  gate:atomic_add(1, 1)
end

helpers.all_starts(describe, "shstore.cancelled", function(new_pool)
  it("ends the compiled loop of a cancelled job, and is false in the worker's next", function()
    local pool, gate = new_pool { workers = 1 }, helpers.gate()
    local pids = pool:pids()
    local future = pool:submit(spin_until_cancelled, gate)
    helpers.await_arrivals(gate, 1)
    assert.is_true(future:cancel())
    assert.is_false(pool:call(shstore.cancelled))
    assert.same({ 2, pids, "cancelled" }, { gate[1], pool:pids(), future:status() })
  end)

  it("is false in other jobs, in init and in the caller", function()
    local pool = new_pool {
      init = function()
        assert(shstore.cancelled() == false)
      end,
    }
    local gate = helpers.gate()
    local function report()
      helpers.pass(gate)
      return shstore.cancelled()
    end
    local kept, cancelled = pool:submit(report), pool:submit(report)
    helpers.await_arrivals(gate, 2)
    assert(pool:submit(report):cancel() and cancelled:cancel())
    helpers.open(gate)
    assert.same({ false, false }, { kept:get(), shstore.cancelled() })
  end)
end)

describe("shstore.cancelled", function()
  it("compiles into loops", function()
    support.assert_compiled(function()
      for _ = 1, 1000 do
        if shstore.cancelled() then
          break
        end
      end
    end)
  end)

  it("is false in a pool with no workers", function()
    assert.is_false(shstore.pool({ workers = 0 }):call(shstore.cancelled))
  end)
end)
