local helpers = require "spec.pool.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

local function start(fn, ...)
  local thread = coroutine.create(fn)
  assert(coroutine.resume(thread, ...))
  return thread
end

local function poll_until_dead(pool, thread)
  while coroutine.status(thread) ~= "dead" do
    assert(pool:poll(30) > 0)
  end
end

helpers.each_start(describe, "future:await", function(new_pool)
  it("yields until poll resumes it, and gives every result", function()
    local pool, gate, results = new_pool(), helpers.gate(), nil
    local thread = start(function()
      results = { pool:submit(helpers.pass, gate, 1, nil, 3):await() }
    end)
    assert.same({ 0, "suspended" }, { pool:poll(), coroutine.status(thread) })
    helpers.open(gate)
    assert(posix.readable(pool:fd(), 30))
    assert.is_nil(results)
    poll_until_dead(pool, thread)
    assert.same({ 1, nil, 3 }, results)
  end)

  it("blocks where it cannot yield", function()
    local pool = new_pool()
    assert.equal(2, pool:submit(math.abs, -2):await())
    local function inside_c()
      return (("x"):gsub(".", function()
        return pool:submit(tostring, 3):await()
      end))
    end
    assert.equal("3", coroutine.wrap(inside_c)())
  end)

  it("does not yield for a job that has ended", function()
    local future = new_pool():submit(math.abs, -2)
    future:wait()
    assert.equal(2, coroutine.wrap(future.await)(future))
  end)

  it("raises the job's failure in the coroutine, however the job ended", function()
    local pool, gate, problems = new_pool { workers = 1 }, helpers.gate(), {}
    local futures = {
      pool:submit(error, { code = 7 }),
      pool:submit(helpers.crash),
      pool:submit(helpers.pass, gate),
      pool:submit(helpers.pass, gate),
    }
    for i, future in ipairs(futures) do
      start(function()
        problems[i] = error_of(future.await, future)
      end)
    end
    futures[2]:wait()
    futures[3]:cancel()
    pool:kill():poll()
    assert.same({ code = 7 }, problems[1])
    assert.matches(helpers.CRASHED, problems[2])
    assert.matches("cancelled", problems[3])
    assert.matches("the pool is closed", problems[4])
  end)

  it("passes the coroutine's error on from poll, and resumes the others later", function()
    local pool, order = new_pool(), {}
    local future = pool:submit(math.abs, 1)
    start(function()
      future:await()
      error "after the job"
    end)
    start(function()
      order[#order + 1] = future:await()
    end)
    future:on_done(function()
      order[#order + 1] = "callback"
    end)
    assert.matches("after the job.*await_spec", error_of(pool.poll, pool, 30))
    pool:poll()
    assert.same({ 1, "callback" }, order)
  end)

  it("works under a scheduler that resumes it, and is then left alone by poll", function()
    local pool, gate, result = new_pool(), helpers.gate(), nil
    local thread = start(function()
      result = pool:submit(helpers.pass, gate, 5):await()
      coroutine.yield()
    end)
    assert(coroutine.resume(thread))
    assert.is_nil(result)
    helpers.open(gate)
    support.wait_until(function()
      return coroutine.resume(thread) and result
    end)
    pool:close()
    assert.same({ 5, "suspended" }, { result, coroutine.status(thread) })
  end)

  it("lets close finish a chain of jobs", function()
    local pool, sum = new_pool(), 0
    start(function()
      for i = 1, 100 do
        sum = sum + pool:submit(math.abs, i):await()
      end
    end)
    pool:close()
    assert.equal(5050, sum)
  end)

  it("does not nest without limit when each coroutine then blocks on the pool", function()
    local pool, depth, deepest, ended = new_pool(), 0, 0, 0
    local future = pool:submit(math.abs, 1)
    for _ = 1, 300 do
      start(function()
        future:await()
        depth = depth + 1
        deepest = math.max(deepest, depth)
        local one = pool:call(math.abs, -1)
        depth, ended = depth - 1, ended + one
      end)
    end
    pool:close()
    assert.same({ 200, 300 }, { deepest, ended })
  end)

  it("hands storages to the coroutine's own scope", function()
    local pool, storage = new_pool(), nil
    local thread = start(shstore.scope, function()
      storage = pool:submit(shstore.new, "int8", 1):await()
      coroutine.yield()
    end)
    shstore.scope(pool.poll, pool, 30)
    assert.equal(0, storage[1])
    assert(coroutine.resume(thread))
    assert.matches("scope", error_of(storage.fill, storage, 1))
  end)
end)

describe("future:await with no workers", function()
  it("gives the results at once", function()
    local pool = shstore.pool { workers = 0 }
    local future = pool:submit(math.abs, -2)
    assert.same({ 2, 2 }, { coroutine.wrap(future.await)(future), future:get(0) })
    pool:close()
  end)
end)
