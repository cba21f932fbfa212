local helpers = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

--- Appends to a list in a storage, whose first element is its length.
local function note(log, value)
  log[log:atomic_add(1, 1) + 1] = value
end

local function noted(log)
  return log:slice(2, log[1]):totable()
end

local function views_of(pool)
  return pool:with { priority = "low" }, pool, pool:with { priority = "high" }
end

--- Keeps every worker in a job until the gate that this returns is opened.
local function occupy(pool)
  local gate = helpers.gate()
  for id = 1, #pool do
    pool:submit_to(id, helpers.pass, gate)
  end
  helpers.await_arrivals(gate, #pool)
  return gate
end

helpers.all_starts(describe, "priorities", function(new_pool)
  it("have a worker take the oldest job of the highest, from its own queue too", function()
    local pool, log = new_pool { workers = 1 }, shstore.new("int32", 1201)
    local views, gate, expected = { views_of(pool) }, occupy(pool), {}
    for i = 1, 1200 do
      local level = i % 3 + 1
      expected[i] = (3 - level) * 10000 + i
      if i % 5 == 0 then
        views[level]:submit_to(1, note, log, expected[i])
      else
        views[level]:submit(note, log, expected[i])
      end
    end
    helpers.open(gate)
    pool:close()
    table.sort(expected)
    assert.same(expected, noted(log))
  end)

  it("apply to every method", function()
    local pool, ran = new_pool { workers = 1 }, shstore.new("int32", 1)
    local high = pool:with({ priority = "high" }):with { timeout = 30 }
    local function count()
      return ran[1]
    end
    local calls = {
      function(fn)
        high:call(fn)
      end,
      function(fn)
        high:map(fn, { 1 })
      end,
      function(fn)
        high:imap(fn, { 1 })()
      end,
      function(fn)
        high:broadcast(fn)
      end,
      function(fn)
        high:parallel_for(1, fn)
      end,
    }
    for turn, call in ipairs(calls) do
      local gate = occupy(pool)
      local older = pool:submit(count)
      local opener = helpers.open_when_waiting(gate)
      call(function()
        ran:atomic_add(1, 1)
      end)
      opener:get()
      assert.equal(turn, older:get())
    end
  end)

  it("leave waiting jobs in order when a worker dies or a job is cancelled", function()
    local pool, log = new_pool { workers = 1 }, shstore.new("int32", 4)
    local low, normal, high = views_of(pool)
    occupy(pool)
    low:submit(note, log, 3)
    normal:submit(note, log, 2)
    local dropped = high:submit(note, log, 0)
    high:submit(note, log, 1)
    assert.is_true(dropped:cancel())
    support.kill(pool:pids()[1])
    pool:close()
    assert.same({ 1, 2, 3 }, noted(log))
  end)

  it("wake a sleeping worker, and keep time limits", function()
    local pool = new_pool { job_timeout = 0.05 }
    for _, view in ipairs { views_of(pool) } do
      local future = view:submit(helpers.pass, helpers.gate())
      future:wait()
      assert.equal("timeout", future:status())
    end
  end)
end)

describe("priority", function()
  it("is checked, and changes nothing in a pool with no workers", function()
    local pool = shstore.pool { workers = 0 }
    local problem = support.error_of(pool.with, pool, { priority = 1 })
    assert.matches('priority must be "high" or "normal" or "low", got 1', problem)
    assert.equal(2, pool:with({ priority = "low" }):call(math.abs, -2))
    pool:close()
  end)
end)
