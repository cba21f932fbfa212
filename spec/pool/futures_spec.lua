local helpers = require "spec.pool.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

local function nothing() end

helpers.each_start(describe, "futures", function(new_pool)
  it("are pending until their job ends", function()
    local gate = helpers.gate()
    local future = new_pool():submit(helpers.pass, gate, 3)
    assert.same({ false, false, "pending" }, { future:wait(0), future:wait(0.01), future:status() })
    helpers.open(gate)
    support.wait_until(function()
      return future:status() == "done"
    end)
    assert.same({ true, 3, 3 }, { future:wait(0), future:get(), future:get() })
  end)

  it("raise from get after a timeout, and leave the job running", function()
    local gate = helpers.gate()
    local future = new_pool():submit(helpers.pass, gate, 3)
    local expected = ": timed out: the job is still pending after 0.01 s; "
      .. "the job's function is defined at .*helpers.lua:%d+$"
    assert.matches(expected, error_of(future.get, future, 0.01))
    assert.matches("after 0 s", error_of(future.get, future, 0))
    assert.matches("timeout must be a number", error_of(future.get, future, -1))
    helpers.open(gate)
    assert.same({ 3, 3 }, { future:get(30), future:get(0) })
  end)

  it("keep no job's function alive once it has ended", function()
    local pool, alive = new_pool(), setmetatable({}, { __mode = "k" })
    local function watched(action)
      local function job()
        action()
      end
      alive[job] = true
      return job
    end
    local futures = { pool:submit(watched(nothing)), pool:submit(watched(helpers.crash)) }
    assert(futures[1]:wait() and futures[2]:wait())
    pool:call(watched(nothing))
    jit.flush()
    support.collect()
    assert.is_nil(next(alive))
    assert.same({ "done", "died" }, { futures[1]:status(), futures[2]:status() })
  end)

  it("say where the function of a job that crashed or timed out was defined", function()
    local pool = new_pool()
    local function fail(_, _, gate)
      return gate and helpers.pass(gate) or helpers.crash()
    end
    local place = "; the job's function is defined at [^ ]*futures_spec.lua:"
      .. debug.getinfo(fail).linedefined
      .. "$"
    local future = pool:submit(fail)
    for _, call in ipairs {
      { future.get, future },
      { pool.call, pool, fail },
      { pool.map, pool, fail, { 1 } },
      { pool:imap(fail, { 1 }) },
      { pool.broadcast, pool, fail },
      { pool.parallel_for, pool, 1, fail },
    } do
      assert.matches("died: " .. helpers.CRASHED .. ".*" .. place, error_of(unpack(call)))
    end
    local brief = pool:with { timeout = 0.01 }
    assert.matches("timed out.*" .. place, error_of(brief.call, brief, fail, 1, 1, helpers.gate()))
    assert.matches("exit status 3$", error_of(pool.call, pool, os.exit, 3))
  end)

  it("drop a waiting job when cancelled, with its arguments", function()
    local pool, gate, ran = new_pool { workers = 1 }, helpers.gate(), shstore.new("int32", 1)
    local argument = shstore.new("int8", 1)
    local weak = argument:weak()
    pool:submit(helpers.pass, gate)
    local future = pool:submit(function()
      ran[1] = 1
    end, argument)
    argument:release()
    assert.same({ true, false, "cancelled" }, { future:cancel(), future:cancel(), future:status() })
    assert.is_true(weak:expired())
    assert.matches("cancelled", error_of(future.get, future))
    helpers.open(gate)
    pool:close()
    assert.equal(0, ran[1])
  end)

  it("can be cancelled by the thousand, in any order", function()
    local pool, gate, futures = new_pool { workers = 1 }, helpers.gate(), {}
    pool:submit(helpers.pass, gate)
    for i = 1, 3000 do
      futures[i] = pool:submit(math.abs, -i)
    end
    for i = 2999, 2, -1 do
      assert.is_true(futures[i]:cancel())
    end
    helpers.open(gate)
    assert.same({ 1, 3000 }, { futures[1]:get(), futures[3000]:get() })
  end)

  it("let a cancelled job finish, and drop its result", function()
    local pool, gate = new_pool { workers = 1 }, helpers.gate()
    local pid = pool:pids()[1]
    local future = pool:submit(function()
      local small = shstore.new("int8", 1, { shared = support.FD_OR_NAME })
      return helpers.pass(gate, shstore.new("int8", 1e6), small)
    end)
    helpers.await_arrivals(gate, 1)
    assert.is_true(future:cancel())
    helpers.open(gate)
    assert.equal(pid, pool:call(helpers.pid))
    assert.equal("cancelled", future:status())
    support.wait_until(function()
      return shstore.stats().live_bytes < 1e6
    end)
  end)

  it("kill a running job's worker when asked to", function()
    local pool, gate = new_pool { workers = 1 }, helpers.gate()
    local pid, future = pool:pids()[1], pool:submit(helpers.pass, gate)
    helpers.await_arrivals(gate, 1)
    assert.is_true(future:cancel { kill = true })
    assert.not_equal(pid, pool:call(helpers.pid))
    assert.equal("cancelled", future:status())
  end)

  it("are cancelled when their pool is killed", function()
    local pool, gate = new_pool { workers = 1 }, helpers.gate()
    local finished = pool:submit(math.abs, -1)
    local running, waiting = pool:submit(helpers.pass, gate), pool:submit(nothing)
    helpers.await_arrivals(gate, 1)
    pool:kill()
    assert.same(
      { 1, "cancelled", "cancelled" },
      { finished:get(), running:status(), waiting:status() }
    )
    assert.same({}, support.descendants())
  end)

  it("run callbacks once, for any outcome, only inside poll, wait, get and close", function()
    local pool, gate, seen = new_pool(), helpers.gate(), {}
    local function note(future)
      seen[#seen + 1] = future:status()
    end
    local done = pool:submit(nothing):on_done(note)
    support.wait_until(function()
      return done:status() == "done"
    end)
    pool:submit(helpers.pass, gate):on_done(note):cancel { kill = true }
    assert.same({}, seen)
    assert.equal(2, pool:poll())
    pool:submit(error):on_done(note):wait()
    pool:submit(helpers.crash):on_done(note)
    done:on_done(note)
    pool:close()
    assert.same({ "done", "cancelled", "error", "done", "died" }, seen)
  end)

  it("pass a callback's error on, and run the other callbacks later", function()
    local pool, ran = new_pool(), 0
    local future = pool:submit(nothing):on_done(function()
      error "in a callback"
    end)
    future:on_done(function()
      ran = ran + 1
    end)
    assert.matches("in a callback", error_of(future.get, future))
    assert.equal(0, ran)
    pool:poll()
    pool:poll()
    assert.equal(1, ran)
  end)

  it("run callbacks that read results one after another, however many are due", function()
    local pool, seen, last = new_pool { workers = 1 }, {}, nil
    local offset = pool:submit(math.abs, 0)
    local function note(future)
      local value = future:get() + offset:get()
      seen[#seen + 1] = value
    end
    for i = 1, 10000 do
      last = pool:submit(math.abs, i):on_done(note)
    end
    support.wait_until(function()
      return last:status() == "done"
    end)
    pool:poll()
    for i = 1, 10000 do
      assert(seen[i] == i, "out of order")
    end
  end)

  it("let callbacks submit, wait and yield", function()
    local pool, total = new_pool(), 0
    local function chain(future)
      total = total + future:get() + pool:call(math.abs, -1)
      coroutine.yield()
      if total < 20 then
        pool:submit(math.abs, -1):on_done(chain)
      end
    end
    pool:submit(math.abs, -1):on_done(chain)
    local closing = coroutine.create(pool.close)
    while coroutine.status(closing) ~= "dead" do
      assert(coroutine.resume(closing, pool))
    end
    assert.equal(20, total)
  end)

  it("make the pool's descriptor readable exactly while poll has work", function()
    local pool, gate = new_pool(), helpers.gate()
    local fd, held = pool:fd(), pool:submit(helpers.pass, gate)
    for _ = 1, 300 do
      assert.is_false(posix.readable(fd))
      pool:submit(nothing)
      assert.is_true(posix.readable(fd, 30))
      assert.equal(1, pool:poll())
    end
    held:on_done(nothing):cancel()
    assert.is_true(posix.readable(fd))
    assert.equal(1, pool:poll())
    assert.is_false(posix.readable(fd))
  end)

  it("make it readable for a job that ended before it was asked for, or that died", function()
    local pool, gate = new_pool { workers = 1 }, helpers.gate()
    pool:submit(nothing)
    pool:submit(function()
      helpers.pass(gate)
      helpers.crash()
    end)
    helpers.await_arrivals(gate, 1)
    assert.is_true(posix.readable(pool:fd()))
    assert.equal(1, pool:poll())
    helpers.open(gate)
    assert.is_true(posix.readable(pool:fd(), 30))
    assert.equal(1, pool:poll())
  end)

  it("let poll wait for the first of them", function()
    local pool, gate = new_pool(), helpers.gate()
    pool:submit(helpers.pass, gate)
    assert.equal(0, pool:poll(0.01))
    helpers.open(gate)
    assert.equal(1, pool:poll(30))
  end)
end)

describe("futures of a pool with no workers", function()
  it("are done at once, and leave their callbacks to poll", function()
    local pool, ran = helpers.maker(helpers.USUAL) { workers = 0 }, false
    local future = pool:submit(math.abs, -2):on_done(function()
      ran = true
    end)
    assert.same({ "done", false, true }, { future:status(), ran, posix.readable(pool:fd()) })
    assert.equal(1, pool:poll())
    assert.same({ true, false }, { ran, posix.readable(pool:fd()) })
  end)
end)

describe("a future", function()
  local function finished()
    return helpers.maker(helpers.USUAL) { workers = 0 }:submit(nothing)
  end

  it("prints its state", function()
    assert.equal("shstore future (done)", tostring(finished()))
  end)

  it("refuses a call with no colon, and a bad timeout even once it has ended", function()
    local future = finished()
    assert.matches("self must be a future %(call its methods with a colon", error_of(future.get))
    assert.matches("timeout must be a number of seconds", error_of(future.wait, future, -1))
  end)

  it("cuts short the traceback of a job that failed deep down", function()
    local pool = helpers.maker(helpers.USUAL) { workers = 1 }
    local function descend(depth)
      return depth == 0 and error "at the bottom" or descend(depth - 1) + 1
    end
    local problem = error_of(pool.call, pool, descend, 100)
    assert.matches("at the bottom\nstack traceback:.*\n\t%.%.%.$", problem)
    assert.equal(26, select(2, problem:gsub("\n", "")))
  end)
end)
