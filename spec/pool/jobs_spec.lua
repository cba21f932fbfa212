local helpers = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

local function identity(...)
  return ...
end

local function describe_jobs(new_pool)
  it("keeps nil arguments and results in their places", function()
    local pool = new_pool()
    assert.equal(0, select("#", pool:call(identity)))
    assert.equal(4, select("#", pool:call(identity, nil, 2, nil, nil)))
    assert.same({ nil, 2 }, { pool:submit(identity, nil, 2):get() })
    assert.equal(3, select("#", pool:submit(identity, nil, nil, nil):get()))
  end)

  it("carries messages of every length around the size of a cell, and far past it", function()
    local pool = new_pool()
    for length = 0, 400 do
      assert.equal(("x"):rep(length), pool:call(identity, ("x"):rep(length)))
    end
    assert.equal(5e6, #pool:call(identity, ("x"):rep(5e6)))
  end)

  it("shares a storage's memory, and copies a table", function()
    local pool, storage, plain = new_pool(), shstore.new("int32", 3), { 1 }
    local returned = pool:call(function(view)
      view[1], plain[1] = 7, 7
      return storage
    end, storage:slice(2, 1))
    assert.same({ 0, 7, 0 }, storage:totable())
    assert.is_true(returned == storage)
    assert.same({ 1 }, plain)
  end)

  it("keeps the type and shape of empty storages", function()
    local back = new_pool():call(identity, shstore.new("float16", { 0, 4 }))
    assert.same({ "float16", { 0, 4 } }, { back:type(), back:shape() })
  end)

  it("gives a hot job the upvalues that it was sent with", function()
    local pool = new_pool()
    for step = 1, 60 do
      local function add(total)
        return total + step
      end
      assert.equal(
        step * 2000,
        pool:call(function()
          local total = 0
          for _ = 1, 2000 do
            total = add(total)
          end
          return total
        end)
      )
    end
  end)

  it("raises a job's error with the worker and the traceback", function()
    local future = new_pool():submit_to(1, function()
      local function inner()
        error "no luck"
      end
      inner()
    end)
    local problem = error_of(future.get, future)
    assert.matches("worker 1: [^\n]*jobs_spec.lua:%d+: no luck\nstack traceback:.*inner", problem)
    assert.not_matches("busted", problem:match "traceback:.*")
    assert.equal("error", future:status())
  end)

  it("rethrows an error that is a table", function()
    local pool = new_pool()
    assert.same({ code = 7 }, error_of(pool.call, pool, error, { code = 7 }))
  end)

  it("names the worker when the error is nil or cannot be sent", function()
    local pool = new_pool()
    assert.matches(
      "worker %d: the error value is nil\nstack traceback",
      error_of(pool.call, pool, error)
    )
    local problem = error_of(pool.call, pool, function()
      error { file = io.stdout }
    end)
    assert.matches("worker %d: .*cannot be sent\nstack traceback", problem)
  end)

  it("fails only the job whose result cannot be sent", function()
    local pool = new_pool()
    local pids = pool:pids()
    local problem = error_of(pool.call, pool, function()
      return shstore.new("int8", 100), { items = { coroutine.create(print) } }
    end)
    assert.matches("result 2.items[1] is a coroutine", problem, 1, true)
    assert.equal(1, pool:call(identity, 1))
    assert.same(pids, pool:pids())
  end)

  it("raises at once for a job that cannot be sent, and holds nothing", function()
    local pool, storage = new_pool(), shstore.new("int8", 100)
    local log, weak = { sinks = { storage, io.stdout } }, storage:weak()
    local problem = error_of(pool.submit, pool, function()
      return log
    end)
    assert.matches("log.sinks[2]", problem, 1, true)
    storage:release()
    assert.is_true(weak:expired())
  end)

  it("lets jobs keep what init put in the worker's table", function()
    local pool = new_pool {
      init = function(id)
        shstore.worker().note = "from " .. id
      end,
    }
    assert.equal(
      "from 1",
      pool
        :submit_to(1, function()
          return shstore.worker().note
        end)
        :get()
    )
    assert.is_nil(shstore.worker())
  end)

  it("raises the error of an init that fails at the start", function()
    local problem = error_of(new_pool, {
      init = function()
        error "no data"
      end,
    })
    assert.matches("init failed: .*no data", problem)
    assert.same({}, support.descendants())
  end)

  it("repeats its random streams for a seed, and leaves the caller's alone", function()
    math.randomseed(5)
    local expected = math.random()
    math.randomseed(5)
    local first = new_pool({ seed = 3 }):broadcast(math.random)
    assert.same(first, new_pool({ seed = 3 }):broadcast(math.random))
    assert.not_same(first, new_pool({ seed = 4 }):broadcast(math.random))
    assert.not_equal(first[1], first[2])
    assert.equal(expected, math.random())
  end)

  it("refuses jobs once it is closed, and keeps earlier results", function()
    local pool = new_pool()
    local future = pool:submit(identity, 5)
    assert.equal(pool, pool:close():close())
    assert.equal(5, future:get())
    assert.matches("the pool is closed", error_of(pool.submit, pool, identity))
    assert.same({}, support.descendants())
  end)
end

helpers.each_start(describe, "a pool's jobs", function(new_pool, start)
  describe_jobs(new_pool)

  it("gives each worker another random stream without a seed", function()
    local first, second = new_pool():broadcast(math.random), new_pool():broadcast(math.random)
    assert.not_equal(first[1], first[2])
    assert.not_equal(first[1], second[1])
  end)

  it("starts queued jobs without further calls, and never behind a slow one", function()
    local pool, gate, count = new_pool(), helpers.gate(), shstore.new("int32", 1)
    pool:submit(helpers.pass, gate)
    for _ = 1, 2000 do
      pool:submit(function()
        count:atomic_add(1, 1)
      end)
    end
    support.wait_until(function()
      return count:atomic_load(1) == 2000
    end)
    helpers.open(gate)
  end)

  it("runs one worker's jobs in the order of their submission", function()
    local pool, gate, futures = new_pool { workers = 1 }, helpers.gate(), {}
    local function next_turn()
      local worker = shstore.worker()
      worker.turn = (worker.turn or 0) + 1
      return worker.turn
    end
    pool:submit(helpers.pass, gate)
    for i = 1, 600 do
      futures[i] = i % 3 == 0 and pool:submit_to(1, next_turn) or pool:submit(next_turn)
    end
    helpers.open(gate)
    for i = 1, 600 do
      assert.equal(i, futures[i]:get())
    end
  end)

  it("keeps an argument alive after the caller has released it", function()
    local pool = new_pool { workers = 1 }
    for _, method in ipairs { "heap", support.FD_OR_NAME, "name" } do
      local gate = helpers.gate()
      pool:submit(helpers.pass, gate)
      local storage = shstore.new("int32", 4, { shared = method }):fill(9)
      local future = pool:submit(identity, storage)
      storage:release()
      helpers.open(gate)
      assert.same({ method, 9 }, { future:get():sharing(), future:get()[4] })
    end
  end)

  it("holds no storage of a finished job once it is idle", function()
    local pool = new_pool()
    collectgarbage()
    local before = shstore.stats().live_bytes
    local given = shstore.new("uint8", 1000)
    pool
      :call(function(storage)
        local _ = shstore.new("uint8", 50)
        return storage:clone()
      end, given)
      :release()
    given:release()
    support.wait_until(function()
      return shstore.stats().live_bytes <= before
    end)
  end)

  it("returns descriptors that outlive their worker, even many uncollected ones", function()
    local pool, futures = new_pool { max_jobs = 1 }, {}
    for i = 1, 6 do
      futures[i] = pool:submit(function()
        return shstore.new("int32", 1, { shared = "fd" }):fill(i)
      end)
    end
    pool:close()
    for i = 1, 6 do
      assert.equal(i, futures[i]:get()[1])
    end
  end)

  it("fails only the job whose result the caller cannot decode", function()
    local pool = new_pool()
    local problem = error_of(pool.call, pool, function()
      local only_here = {}
      shstore.register("known to the worker alone", only_here)
      return shstore.new("int8", 10), only_here
    end)
    assert.matches("could not be decoded.*known to the worker alone", problem)
    assert.equal(1, pool:call(identity, 1))
  end)

  it("lets a job make a pool of its own", function()
    local sums = new_pool():broadcast(function()
      local inner = shstore.pool { workers = 2 }
      local doubled = inner:map(function(n)
        return 2 * n
      end, { 1, 2, shstore.worker().id })
      inner:close()
      return doubled[1] + doubled[2] + doubled[3]
    end)
    assert.same({ 8, 10 }, sums)
  end)

  it("is killed when collected, but not while a future is pending", function()
    local gate = helpers.gate()
    local future = shstore.pool({ workers = 1, start = start }):submit(helpers.pass, gate, "late")
    support.collect()
    helpers.open(gate)
    assert.equal("late", future:get())
    future = nil -- luacheck: ignore 311
    support.collect()
    assert.same({}, support.descendants())
  end)

  it("belongs to the process that made it", function()
    local pool = new_pool()
    local problem = support
      .fork(function()
        return error_of(pool.call, pool, identity)
      end)
      :get()
    assert.matches("belongs to the process that made it", problem)
    assert.equal(1, pool:call(identity, 1))
  end)
end)

describe("a pool's jobs (no workers)", function()
  describe_jobs(function(options)
    options = options or {}
    options.workers = 0
    return helpers.maker(helpers.USUAL)(options)
  end)
end)

describe("misuse of a pool", function()
  it("raises at the caller's line, naming the argument", function()
    local pool = helpers.maker(helpers.USUAL) { workers = 1 }
    local bad_descriptor = support.is_windows and "keep_fds is not" or "keep_fds has 999"
    -- stylua: ignore
    local cases = {
      ['unknown option "wokers"'] = function() shstore.pool { wokers = 1 } end,
      ["workers is out of range.*1024"] = function() shstore.pool { workers = 1025 } end,
      ["workers must be an integer"] = function() shstore.pool { workers = 1.5 } end,
      ["start must be"] = function() shstore.pool { start = "thread" } end,
      ["seed must be"] = function() shstore.pool { seed = 0 / 0 } end,
      ["job_timeout must be"] = function() shstore.pool { job_timeout = 0 } end,
      ["max_jobs is out of range"] = function() shstore.pool { max_jobs = 0 } end,
      [bad_descriptor] = function() shstore.pool { keep_fds = { 999 } } end,
      ["init must be a function"] = function() shstore.pool { init = "f" } end,
      ["cannot run /none"] = function() shstore.pool { start = "spawn", luajit = "/none" } end,
      ["fn must be a function"] = function() pool:submit(5) end,
      ["id is out of range"] = function() pool:submit_to(2, identity) end,
      ["with a colon"] = function() pool.call(identity) end,
      ["n is out of range"] = function() pool:parallel_for(-1, identity) end,
      ["list must be a table"] = function() pool:map(identity, 5) end,
      ["prefetch is out of range"] = function() pool:imap(identity, {}, { prefetch = 0 }) end,
      ["timeout must be"] = function() pool:poll(-1) end,
      ['unknown option "kil"'] = function() pool:submit(identity):cancel { kil = true } end,
    }
    for pattern, misuse in pairs(cases) do
      assert.matches("jobs_spec.lua:%d+: .*" .. pattern, error_of(misuse))
    end
  end)
end)
