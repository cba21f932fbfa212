local helpers = require "spec.pool.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

local function count_range(first, last, counts)
  for i = first, last do
    counts:atomic_add(i, 1)
  end
end

local function in_worker()
  return shstore.worker() ~= nil
end

local function await(flag)
  while flag:atomic_load(1) == 0 do
    flag:wait(1, 0, 0.01)
  end
end

local function raise(flag)
  flag:atomic_store(1, 1)
  flag:notify(1)
end

helpers.each_start(describe, "pool:with", function(new_pool)
  it("is the same pool, and keeps the options that it had", function()
    local pool = new_pool { workers = 1 }
    local both = pool:with({ timeout = 0.05 }):with { caller = true }
    assert.same({ 1, pool:pids()[1] }, { #both, both:call(helpers.pid) })
    assert.matches("timed out", error_of(both.call, both, helpers.pass, helpers.gate()))
    both:close()
    assert.matches("closed", tostring(pool))
  end)

  it("limits the time of its own jobs alone", function()
    local pool, gate = new_pool(), helpers.gate()
    local patient = pool:submit(helpers.pass, gate, "ended")
    local hasty = pool:with { timeout = 0.05 }
    local function hang()
      helpers.pass(helpers.gate())
    end
    assert.matches("timed out.*0.05 s", error_of(hasty.call, hasty, hang))
    assert.matches("timed out", error_of(hasty.map, hasty, hang, { 1 }))
    assert.matches("timed out", error_of(hasty.parallel_for, hasty, 1, hang))
    helpers.open(gate)
    assert.equal("ended", patient:get())
  end)

  it("lifts the pool's own time limit", function()
    local pool, gate = new_pool { job_timeout = 0.05 }, helpers.gate()
    local patient = pool:with({ timeout = math.huge }):submit(helpers.pass, gate, "ended")
    helpers.await_arrivals(gate, 1)
    assert.matches("timed out", error_of(pool.call, pool, helpers.pass, helpers.gate()))
    helpers.open(gate)
    assert.equal("ended", patient:get())
  end)

  it("covers each index once with the caller, for any number of workers", function()
    for _, workers in ipairs { 0, 1, 3 } do
      local pool = new_pool({ workers = workers }):with { caller = true }
      for _, n in ipairs { 0, 1, 2, 7, 1001 } do
        local counts = shstore.new("int32", n)
        for _ = 1, 50 do
          pool:parallel_for(n, count_range, counts)
        end
        assert.same(shstore.new("int32", n):fill(50):totable(), counts:totable())
      end
    end
  end)

  it("has the caller run its own function, and all of the ranges if no worker is free", function()
    local pool, gate, seen = new_pool { workers = 1 }, helpers.gate(), {}
    local busy = pool:submit(helpers.pass, gate)
    pool:with({ caller = true }):parallel_for(20, function(first, last, own)
      for i = first, last do
        own[i] = seen
      end
    end, seen)
    assert.same({ 20, "pending" }, { #seen, busy:status() })
    assert.equal(seen, seen[1])
    helpers.open(gate)
  end)

  it("fails the call when a worker dies, and runs no range twice", function()
    local pool = new_pool({ workers = 1 }):with { caller = true }
    local counts, began = shstore.new("int32", 8), shstore.new("int32", 1)
    local problem = error_of(pool.parallel_for, pool, #counts, function(first, last)
      count_range(first, last, counts)
      if in_worker() then
        raise(began)
        helpers.crash()
      end
      await(began)
    end)
    assert.matches("worker 1 died", problem)
    for i = 1, #counts do
      assert(counts[i] <= 1)
    end
    assert.equal(1, pool:call(math.abs, -1))
  end)

  it("raises the caller's own error as it is, once no range is running", function()
    local pool, own = new_pool({ workers = 1 }):with { caller = true }, {}
    local began, ended = shstore.new("int32", 1), shstore.new("int32", 1)
    local problem = error_of(pool.parallel_for, pool, 2, function()
      if in_worker() then
        raise(began)
        ended:wait(1, 0, 0.05)
        ended[1] = 1
      else
        await(began)
        error(own)
      end
    end)
    assert.equal(own, problem)
    assert.equal(1, ended[1])
  end)

  it("lets the caller's ranges run loops of their own", function()
    local pool, counts = new_pool({ workers = 1 }):with { caller = true }, shstore.new("int32", 8)
    rawset(_G, "loops_pool", pool)
    support.defer(function()
      rawset(_G, "loops_pool", nil)
    end)
    pool:parallel_for(#counts, function(first, last)
      local part = counts:slice(first, last - first + 1)
      if in_worker() then
        count_range(1, #part, part)
      else
        rawget(_G, "loops_pool"):parallel_for(#part, count_range, part)
      end
    end)
    assert.same({ 1, 1, 1, 1, 1, 1, 1, 1 }, counts:totable())
  end)

  it("is not disturbed by a child that the caller's range forks", function()
    support.require_linux "fork"
    local pool, gate = new_pool({ workers = 1 }):with { caller = true }, helpers.gate()
    local busy, counts, child = pool:submit(helpers.pass, gate), shstore.new("int32", 8), nil
    local ok = pcall(pool.parallel_for, pool, #counts, function(first, last)
      child = child or posix.fork()
      assert(child ~= 0)
      posix.C.waitpid(child, nil, 0)
      count_range(first, last, counts)
    end)
    if child == 0 then
      posix.exit(0)
    end
    assert.same({ true, "pending" }, { ok, busy:status() })
    assert.same({ 1, 1, 1, 1, 1, 1, 1, 1 }, counts:totable())
    helpers.open(gate)
  end)

  it("refuses options that make no sense", function()
    local pool = new_pool { workers = 0 }
    assert.matches("timeout must be a positive", error_of(pool.with, pool, { timeout = 0 }))
    assert.matches("caller must be a boolean", error_of(pool.with, pool, { caller = 1 }))
    assert.matches("unknown option", error_of(pool.with, pool, { callers = true }))
  end)
end)

helpers.each_start(describe, "a function that is encoded once", function(new_pool)
  it("is so for all of map's jobs, parallel_for's ranges and broadcast's workers", function()
    local encodings, Counted = 0, {}
    shstore.register("loops.Counted", Counted, {
      encode = function()
        encodings = encodings + 1
      end,
      decode = type,
    })
    local pool = new_pool {
      max_jobs = 3,
      init = function()
        shstore.register("loops.Counted", {}, { encode = type, decode = type })
      end,
    }
    local counted = setmetatable({}, Counted)
    local function use()
      return counted
    end
    assert.equal(8, #pool:map(use, { 1, 2, 3, 4, 5, 6, 7, 8 }))
    pool:parallel_for(8, use)
    pool:broadcast(use)
    assert.equal(3, encodings)
  end)

  it("is still a fresh copy in each job", function()
    local pool, calls = new_pool { workers = 1, max_jobs = 100 }, 0
    local scratch, totals = shstore.new("int32", 1, { shared = false }), shstore.new("int32", 1)
    local function count_call()
      calls, scratch[1] = calls + 1, scratch[1] + 1
      totals:atomic_add(1, calls * scratch[1])
      scratch:release()
    end
    pool:map(count_call, { 1, 2, 3 })
    pool:parallel_for(4, count_call)
    assert.equal(7, totals[1])
  end)

  it(
    "shares with map's items the tables, functions and storages that it did in the caller",
    function()
      local Class, private, total = {}, shstore.new("int32", 1, { shared = false }), 0
      local function add(n)
        total = total + n
      end
      local items = {}
      for i = 1, 20 do
        items[i] = setmetatable({
          storage = private,
          add = function(n)
            total = total + n
          end,
          other = add,
        }, Class)
      end
      local results = new_pool():map(function(item)
        local before = total
        item.add(2)
        return getmetatable(item) == Class
          and rawequal(item.storage, private)
          and item.other == add
          and total == before + 2
      end, items)
      for i = 1, #items do
        assert.is_true(results[i])
      end
    end
  )

  it("has private storages that overlap the items' as they did in the caller", function()
    local whole = shstore.new("int32", 2, { shared = false })
    local results = new_pool():map(function(view)
      view[1] = 7
      return whole[2]
    end, { whole:slice(2) })
    assert.same({ 7 }, results)
  end)

  it("takes its room in the heap once, however many jobs wait", function()
    local large, items = ("x"):rep(2 ^ 17), {}
    for i = 1, 200 do
      items[i] = i
    end
    local used = new_pool({ workers = 1, max_jobs = 1000 }):map(function(i)
      return i <= 20 and #large > 0 and shstore.stats().live_bytes or 0
    end, items)
    assert.is_true(math.max(unpack(used)) < 4 * #large)
  end)
end)
