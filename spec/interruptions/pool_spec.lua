local helpers = require "spec.pool.helpers"
local interruptions = require "spec.support.interruptions"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local new_pool, each_error = helpers.maker "fork", interruptions.each_error

local function make_closure(value)
  local storage = shstore.new("int32", 1):fill(value)
  return function()
    return storage[1]
  end
end

local Point = { __index = {} }
shstore.register("interruptions.Point", Point, {
  encode = function(point)
    return { point.x }
  end,
  decode = function(plain)
    return setmetatable({ x = plain[1] }, Point)
  end,
})

--- A result that takes every path through the decoder, and does not fit in a cell.
local function make_much()
  local shared = shstore.new("int32", 1):fill(7)
  return {
    closure = make_closure(7),
    point = setmetatable({ x = shared }, Point),
    private = shstore.new("int32", 1, { shared = false }):fill(7),
    descriptor = shstore.new("int32", 1, { shared = "fd" }):fill(7),
    module = math,
  },
    shared
end

local function assert_much(much, shared)
  local values = { much.closure(), much.point.x[1], much.private[1], much.descriptor[1], shared[1] }
  assert.same({ 7, 7, 7, 7, 7 }, values)
  assert(much.module == math and rawequal(much.point.x, shared))
end

--- Submits a job, and returns once its result is waiting to be collected.
local function finish_unseen(pool, ...)
  pool:poll()
  local future = pool:submit(...)
  assert(posix.readable(pool:fd(), 30))
  return future
end

local function count(counts, index)
  counts:atomic_add(index, 1)
  return index
end

local function count_range(first, last, counts)
  for i = first, last do
    counts:atomic_add(i, 1)
  end
end

--- Returns once the jobs that were queued before have ended.
local function drain(pool)
  assert.equal(math.max(#pool, 1), #pool:broadcast(type, 1))
end

--- A job that runs out of memory has failed, in the caller just as in a worker.
local function is_short_job(problem)
  return type(problem) == "string" and problem:find "worker 1: not enough memory" ~= nil
end

local function describe_calls(workers)
  local function sweep_reload(caller, stride)
    local pool, number = new_pool({ workers = 2 * workers }):with { caller = caller }, 0
    local function versions()
      return { package.loaded.first or 0, package.loaded.second or 0 }
    end
    support.defer(function()
      package.preload.first, package.preload.second = nil, nil
      package.loaded.first, package.loaded.second = nil, nil
    end)
    each_error(function(strike)
      local old = pool:call(versions)[1]
      number = number + 1
      local loader = loadstring("return " .. number)
      package.preload.first, package.preload.second = loader, loader
      local ok = strike(pool.reload, pool, "first", "second")
      local seen = pool:broadcast(versions)
      local version = (ok or seen[1][1] ~= old) and number or old
      for _, pair in ipairs { seen[1], seen[#seen], caller and versions() or nil } do
        assert.same({ version, version }, pair)
      end
      assert.equal(loader, package.preload.second)
    end, stride)
  end

  -- Loading in this process goes through all the globals and modules, which is many moments.
  for _, caller in ipairs { false, true } do
    it(
      ("of reload (caller = %s) leaves all the old modules or all the new"):format(caller),
      function()
        sweep_reload(caller, (caller or workers == 0) and 97 or 3)
      end
    )
  end

  it("of call leaves a pool that works", function()
    local pool = new_pool { workers = workers }
    each_error(function(strike)
      local ok, closure = strike(pool.call, pool, make_closure, 7)
      assert.equal(7, (ok and closure or pool:call(make_closure, 7))())
      assert.is_nil(shstore.worker())
    end)
  end)

  for _, method in ipairs { "map", "parallel_for", "broadcast" } do
    it(("of %s runs nothing twice, and leaves nothing queued"):format(method), function()
      local pool = new_pool { workers = workers }
      each_error(function(strike)
        local counts = shstore.new("int32", 2)
        local arguments = {
          map = {
            function(index)
              return count(counts, index)
            end,
            { 1, 2 },
          },
          parallel_for = { 2, count_range, counts },
          broadcast = { count, counts, 1 },
        }
        local ok = strike(pool[method], pool, unpack(arguments[method]))
        drain(pool)
        assert(counts[1] <= 1 and counts[2] <= 1)
        assert(not ok or counts[1] == 1 and (counts[2] == 1 or method == "broadcast"))
      end)
    end)
  end

  for _, ordered in ipairs { true, false } do
    it(("of imap's iterator (ordered = %s) gives each item once"):format(ordered), function()
      local pool = new_pool { workers = workers }
      each_error(function(strike)
        local results = pool:imap(
          string.upper,
          { "a", "b", "c" },
          { ordered = ordered, prefetch = workers + 1 }
        )
        local seen = {}
        local function note(index, result)
          seen[#seen + 1] = index and index .. result
          return index
        end
        note(results())
        local ok, index, result = strike(results)
        local has_failed = is_short_job(index)
        note(ok and index or nil, result)
        while note(results()) do
        end
        if not ordered then
          table.sort(seen)
        end
        assert.same(has_failed and { "1A", "3C" } or { "1A", "2B", "3C" }, seen)
      end)
    end)
  end

  it("of imap's iterator loses nothing that its source had given", function()
    local pool = new_pool { workers = workers }
    local path = support.tmpdir() .. "/numbers"
    support.write_file(path, "-5 -6")
    each_error(function(strike)
      -- This source is a C function that allocates nothing, so no error strikes inside it.
      local results = pool:imap(math.abs, io.lines(path, "*n"), { prefetch = 1 })
      local ok, index, result = strike(results)
      if not is_short_job(index) then
        assert.same({ 1, 5 }, ok and { index, result } or { results() })
      end
      assert.same({ 2, 6 }, { results() })
      assert.is_nil(results())
    end)
  end)
end

describe("an error at any moment (no workers)", function()
  describe_calls(0)

  it("leaves the caller's random numbers as they were", function()
    local pool = new_pool { workers = 0, seed = 1 }
    math.randomseed(5)
    local expected = math.random()
    each_error(function(strike)
      math.randomseed(5)
      strike(pool.call, pool, math.random)
      assert.equal(expected, math.random())
    end)
  end)
end)

describe("an error at any moment", function()
  describe_calls(1)

  for _, method in ipairs { "get", "wait", "status" } do
    it(("of a future's %s loses no result"):format(method), function()
      local pool = new_pool { workers = 1 }
      each_error(function(strike)
        local future = finish_unseen(pool, make_much)
        strike(future[method], future)
        assert_much(future:get())
      end)
    end)
  end

  it("of get loses no error", function()
    local pool = new_pool { workers = 1 }
    each_error(function(strike)
      local future = finish_unseen(pool, function()
        error { shstore.new("int32", 1):fill(7) }
      end)
      strike(future.wait, future)
      assert.equal(7, support.error_of(future.get, future)[1][1])
    end)
  end)

  it("of submit runs the job only if it returns", function()
    local pool = new_pool { workers = 1 }
    each_error(function(strike)
      local counts = shstore.new("int32", 1)
      local ok, future = strike(pool.submit, pool, count, counts, 1, setmetatable({ x = 1 }, Point))
      drain(pool)
      assert.equal(ok and 1 or 0, counts[1])
      assert(not ok or future:get() == 1)
    end)
  end)

  it("of poll runs no callback twice, and leaves the others for the next", function()
    local pool = new_pool { workers = 1 }
    each_error(function(strike)
      local future, calls = finish_unseen(pool, make_closure, 7), { 0, 0, 0 }
      for i = 1, #calls do
        future:on_done(function()
          calls[i] = calls[i] + 1
        end)
      end
      strike(pool.poll, pool)
      assert(calls[3] == 1 or calls[2] == 1 or posix.readable(pool:fd()))
      pool:poll()
      table.sort(calls)
      -- An error inside a callback is that callback's.
      assert(calls[1] <= 1 and calls[2] == 1 and calls[3] == 1)
      assert.is_false(posix.readable(pool:fd()))
    end)
  end)

  it("of await leaves nothing that would resume its coroutine", function()
    local pool = new_pool { workers = 1 }
    each_error(function(strike)
      local future, resumptions = finish_unseen(pool, math.abs, -7), 0
      local thread = coroutine.create(function()
        coroutine.yield(pcall(future.await, future))
        resumptions = resumptions + 1
      end)
      strike(function()
        local resumed, awaited, problem
        repeat
          resumed, awaited, problem = coroutine.resume(thread)
        until awaited ~= nil
        return resumed and awaited or error(problem or awaited, 0)
      end)
      pool:poll()
      assert.same({ 0, 7 }, { resumptions, future:get() })
    end)
  end)

  it("of poll strands no coroutine that is in await", function()
    local pool = new_pool { workers = 1 }
    each_error(function(strike)
      local future = finish_unseen(pool, math.abs, -7)
      local thread = coroutine.create(future.await)
      assert(coroutine.resume(thread, future))
      strike(pool.poll, pool)
      assert(coroutine.status(thread) == "dead" or posix.readable(pool:fd()))
      pool:poll()
      assert.equal("dead", coroutine.status(thread))
    end)
  end)

  it("of stats loses no result, and counts it once", function()
    local pool, jobs = new_pool { workers = 1 }, 0
    each_error(function(strike)
      local future = finish_unseen(pool, make_closure, 7)
      jobs = jobs + 1
      strike(pool.stats, pool)
      assert.same({ 7, jobs }, { future:get()(), pool:stats().done })
    end)
  end)

  it("of on_done adds the callback only if it returns", function()
    local pool = new_pool { workers = 1 }
    each_error(function(strike)
      local future, calls = pool:submit(type, 1), 0
      future:wait()
      local ok = strike(future.on_done, future, function()
        calls = calls + 1
      end)
      pool:poll()
      assert.equal(ok and 1 or 0, calls)
    end)
  end)

  it("of cancel leaves a future that ends", function()
    local pool = new_pool { workers = 1 }
    each_error(function(strike)
      local gate, calls = helpers.gate(), 0
      pool:submit(helpers.pass, gate)
      local future = pool:submit(make_closure, 7):on_done(function()
        calls = calls + 1
      end)
      local ok = strike(future.cancel, future)
      helpers.open(gate)
      assert.is_true(future:wait())
      assert(future:status() == "cancelled" or not ok and future:get()() == 7)
      drain(pool)
      pool:poll()
      assert.equal(1, calls)
    end)
  end)

  it("of parallel_for with the caller runs no range twice", function()
    local pool = new_pool({ workers = 1 }):with { caller = true }
    each_error(function(strike)
      local counts = shstore.new("int32", 3)
      local ok = strike(pool.parallel_for, pool, 3, count_range, counts)
      drain(pool)
      for i = 1, #counts do
        assert(counts[i] == 1 or counts[i] == 0 and not ok)
      end
    end)
  end)

  for _, method in ipairs { "close", "kill" } do
    it(("of %s loses no result, and it can be repeated"):format(method), function()
      each_error(function(strike)
        local pool = shstore.pool { workers = 1 }
        local future = finish_unseen(pool, shstore.from, "int32", { 7 })
        strike(pool[method], pool)
        pool[method](pool)
        assert.equal(7, future:get()[1])
      end)
    end)
  end
end)

describe("an error of a job's own", function()
  it("is not taken for Ctrl-C by its text, nor for an interruption inside a finalizer", function()
    local pool, statuses = new_pool { workers = 0 }, {}
    local function fail()
      statuses[#statuses + 1] = pool:submit(error, "download interrupted!"):status()
    end
    fail()
    getmetatable(newproxy(true)).__gc = fail
    support.collect()
    assert.same({ "error", "error" }, statuses)
  end)
end)

describe("what never fits in Lua's memory", function()
  local Huge = {}
  local function overflow()
    return ("xx"):rep(2 ^ 30)
  end
  shstore.register("interruptions.Huge", Huge, { encode = type, decode = overflow })

  it("fails its own future when it is asked for again, and holds up no other", function()
    local pool = new_pool { workers = 1 }
    local future = pool:submit(setmetatable, {}, Huge)
    assert.matches("not enough memory", support.error_of(future.get, future))
    assert.equal(1, pool:call(math.abs, -1))
    assert.equal("error", future:status())
    assert.matches("could not be decoded: not enough memory", support.error_of(future.get, future))
  end)

  it("is dropped from a channel at the second try", function()
    local channel = shstore.channel():send(setmetatable({}, Huge)):send "next"
    for _ = 1, 2 do
      assert.matches("not enough memory", support.error_of(channel.receive, channel))
    end
    assert.equal("next", channel:receive(0))
  end)

  it("is the job's own failure with no workers", function()
    assert.equal("error", new_pool({ workers = 0 }):submit(overflow):status())
  end)
end)

describe("a finalizer at any moment", function()
  local MEDDLINGS = {
    closes = function(pool)
      pool:close()
    end,
    kills = function(pool)
      pool:kill()
    end,
    calls = function(pool)
      assert.equal(3, pool:call(make_closure, 3)())
    end,
    cancels = function(_, future)
      future:cancel()
    end,
    gets = function(_, future)
      local ok, storage = pcall(future.get, future)
      assert(ok and storage[1] == 7 or storage:find "is being decoded", storage)
    end,
  }

  for name, meddle in pairs(MEDDLINGS) do
    it(("of get that %s loses no result"):format(name), function()
      local pool
      interruptions.each_finalizer(function(strike)
        if not pool or tostring(pool):find "closed" then
          pool = new_pool { workers = 1 }
        end
        local future = finish_unseen(pool, shstore.from, "int32", { 7 })
        local ok, storage = strike(function()
          meddle(pool, future)
        end, future.get, future)
        assert(ok, storage)
        assert.equal(7, storage[1])
      end)
    end)
  end

  it("of parallel_for that uses the pool, or releases an argument, runs each range once", function()
    local pool = new_pool({ workers = 1 }):with { caller = true }
    interruptions.each_finalizer(function(strike)
      local counts, inner = shstore.new("int32", 3), shstore.new("int32", 3)
      local spare = shstore.new("int32", 1)
      local ok, problem = strike(function()
        pool:parallel_for(3, count_range, inner)
        assert.same({ 1, 1, 1 }, inner:totable())
        spare:release()
      end, pool.parallel_for, pool, 3, count_range, counts, spare)
      assert(ok or problem:find "released", problem)
      assert.same(ok and { 1, 1, 1 } or { 0, 0, 0 }, counts:totable())
    end)
  end)
end)

describe("a result with a storage", function()
  it("that was finished before the pool was killed is whole", function()
    local pool = new_pool { workers = 1 }
    local future = finish_unseen(pool, make_closure, 7)
    pool:kill()
    assert.equal(7, future:get()())
  end)

  it("is whole when a finalizer closes the pool while it is decoded", function()
    local pool = new_pool { workers = 1 }
    local future = finish_unseen(pool, function()
      return setmetatable({ x = 1 }, Point), shstore.new("int32", 1):fill(7)
    end)
    debug.sethook(function()
      if debug.getinfo(2, "S").source:find "serializer" then
        debug.sethook()
        pool:close()
      end
    end, "c")
    assert.equal(7, select(2, future:get())[1])
    assert.matches("closed", tostring(pool))
  end)
end)

describe("finalizers that use a pool", function()
  it("disturb no other use of it", function()
    local pool, wrong, runs = new_pool(), 0, 0
    local function plant()
      getmetatable(newproxy(true)).__gc = function()
        runs = runs + 1
        pool:submit(make_closure, 1):cancel()
        wrong = wrong + (pool:call(make_closure, -runs)() < 0 and 0 or 1)
      end
    end
    local pause = collectgarbage("setpause", 0)
    support.defer(function()
      collectgarbage("setpause", pause)
    end)
    collectgarbage()
    while runs < 200 do
      plant()
      local futures = { pool:submit(make_closure, 1), pool:submit(make_closure, 2) }
      assert(pool:call(make_closure, 3)() + futures[1]:get()() + futures[2]:get()() == 6)
    end
    collectgarbage()
    assert.equal(0, wrong)
  end)
end)
