local helpers = require "spec.pool.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

local function identify()
  local worker = shstore.worker()
  return worker.id, worker.restarts, worker.note
end

local function spin()
  while true do -- luacheck: ignore 542
  end
end

helpers.each_start(describe, "a worker's death", function(new_pool)
  it("names the worker and the signal or exit status", function()
    local pool = new_pool()
    local crashed, exited = pool:submit_to(2, helpers.crash), pool:submit_to(1, os.exit, 3)
    assert.matches("worker 2 died: " .. helpers.CRASHED, error_of(crashed.get, crashed))
    assert.matches("worker 1 died: exit status 3", error_of(exited.get, exited))
    assert.same({ "died", "died" }, { crashed:status(), exited:status() })
  end)

  it("leaves the id, init and waiting jobs to a replacement with another random stream", function()
    local pool = new_pool {
      seed = 1,
      init = function()
        shstore.worker().note = math.random()
      end,
    }
    local first = pool:submit_to(2, identify)
    pool:submit_to(2, helpers.crash)
    local id, restarts, note = pool:submit_to(2, identify):get()
    assert.same({ 2, 1, "number" }, { id, restarts, type(note) })
    assert.not_equal(select(3, first:get()), note)
  end)

  it("costs no job when the worker was idle", function()
    local pool = new_pool { workers = 1 }
    for _ = 1, 100 do
      local pid = pool:call(helpers.pid)
      support.kill(pid)
      support.wait_gone(pid)
    end
    assert.same({ 1, 100 }, { pool:call(identify) })
  end)

  it("costs at most that job when the worker was returning 50 MB", function()
    support.allow_seconds(240)
    local pool, died = new_pool { workers = 1 }, 0
    for round = 1, 100 do
      local pid, gate = pool:call(helpers.pid), helpers.gate()
      local future = pool:submit(function()
        local result = shstore.new("uint8", 50e6, { shared = round % 2 == 0, zero = false })
        result[50e6] = 7
        gate:atomic_store(1, 1)
        return result
      end)
      helpers.await_arrivals(gate, 1)
      support.kill(pid)
      support.wait_gone(pid)
      if future:wait() and future:status() == "died" then
        assert.matches(helpers.KILLED, error_of(future.get, future))
        died = died + 1
      else
        assert.equal(7, future:get()[50e6])
        future:get():release()
      end
    end
    assert.is_true(shstore.stats().live_bytes < 50e6)
    support.note("%d of 100 large results were cut short", died)
  end)

  it("ends a job that outlasts job_timeout, without a call on the pool", function()
    local pool, gate = new_pool { workers = 1, job_timeout = 0.05 }, helpers.gate()
    local pid = pool:pids()[1]
    local future = pool:submit(spin)
    pool:submit(helpers.pass, gate)
    support.wait_gone(pid)
    helpers.await_arrivals(gate, 1)
    assert.matches("worker 1 timed out.*0.05 s", error_of(future.get, future))
    assert.equal("timeout", future:status())
  end)

  it("counts neither init, nor queueing, nor a map's other items against job_timeout", function()
    local function nap(seconds)
      helpers.gate():wait(1, 0, seconds)
      return true
    end
    local pool = new_pool {
      workers = 1,
      job_timeout = 1,
      init = function()
        nap(1.1)
      end,
    }
    -- The first job of this map has the first three items.
    assert.equal(12, #pool:map(nap, { 0.35, 0.35, 0.35, 0, 0, 0, 0, 0, 0, 0, 0, 0 }))
  end)

  it("retires a worker after max_jobs", function()
    local restarts = new_pool({ workers = 1, max_jobs = 2 }):map(function()
      return shstore.worker().restarts
    end, { 1, 2, 3, 4, 5 })
    assert.same({ 0, 0, 1, 1, 2 }, restarts)
  end)

  it("raises from the constructor when init crashes", function()
    assert.matches(
      "died in init: " .. helpers.CRASHED,
      error_of(new_pool, { init = helpers.crash })
    )
    assert.same({}, support.descendants())
  end)

  for how, fail in pairs { raises = error, crashes = helpers.crash } do
    it("tries an init that " .. how .. " once for each job, until it works", function()
      local counts = shstore.new("int32", 2)
      local pool = new_pool {
        workers = 1,
        init = function()
          counts:atomic_add(1, 1)
          if counts:atomic_load(2) == 1 then
            fail "no data"
          end
        end,
      }
      counts:atomic_store(2, 1)
      pool:submit(helpers.crash):wait()
      for tries = 2, 5 do
        assert.matches("init", error_of(pool.call, pool, identify))
        assert.equal(tries, counts:atomic_load(1))
      end
      counts:atomic_store(2, 0)
      assert.equal(1, (pool:call(identify)))
      assert.equal(6, counts:atomic_load(1))
    end)
  end

  it("fails every pending future when it is the supervisor that dies", function()
    local pool, gate = new_pool { workers = 1 }, helpers.gate()
    local supervisor, pid = pool:call(helpers.supervisor_pid), pool:pids()[1]
    local fd = not support.is_windows and pool:fd()
    local running, waiting = pool:submit(helpers.pass, gate), pool:submit(identify)
    helpers.await_arrivals(gate, 1)
    support.kill(supervisor)
    assert.is_true(not fd or posix.readable(fd, 30))
    assert.matches("supervisor died", error_of(running.get, running))
    assert.equal("died", waiting:status())
    assert.matches("supervisor died", error_of(pool.call, pool, identify))
    assert.is_false(fd and posix.readable(fd))
    support.wait_gone(pid)
  end)

  it("takes a job's own pool with it", function()
    local pool = new_pool { workers = 1 }
    local inner = pool:call(function()
      shstore.worker().inner = shstore.pool { workers = 2 }
      return shstore.worker().inner:pids()
    end)
    support.kill(pool:pids()[1])
    support.wait_gone(inner[1])
    support.wait_gone(inner[2])
  end)

  it("gives every job one right answer or a death, under random kills", function()
    local pool, runs, futures = new_pool { workers = 3 }, shstore.new("int32", 3000), {}
    math.randomseed(1)
    for i = 1, #runs do
      futures[i] = pool:submit(function()
        runs:atomic_add(i, 1)
        return shstore.new("int32", 100):fill(i), ("x"):rep(i % 500)
      end)
      local victim = i % 30 == 0 and pool:pids()[math.random(3)]
      if victim then
        pcall(support.kill, victim)
      end
    end
    pool:close()
    for i, future in ipairs(futures) do
      if future:status() == "done" then
        assert(future:get()[100] == i and runs[i] == 1)
      else
        assert(future:status() == "died" and runs[i] <= 1)
      end
    end
  end)
end)
