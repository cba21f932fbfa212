-- A process that is stopped at a step of the heap's may have any of its locks.
local helpers = require "spec.pool.helpers"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

local AT_EACH_HEAP_STEP = { action = "stop", prefix = "heap." }

local new_pool = helpers.maker(helpers.USUAL)

-- Takes the allocator's lock, the seat lock, and the lock of every block that the process has.
local function use_every_lock()
  require("shstore").new("uint8", 1e5):release()
  if jit.os ~= "Windows" then
    require("spec.support").fork(os.clock):get()
  end
  require("shstore").stats()
end

local function await_stop_or(probe, has_ended)
  support.wait_until(function()
    local _, pid = probe:fired()
    return pid and support.process_state(pid) == "T" or has_ended()
  end, "a stop")
end

local function run_armed(probe, options)
  local pool = new_pool(options)
  return pool, pool:submit(function()
    probe:arm()
    use_every_lock()
    probe:disarm()
  end)
end

-- Its time limit starts to count when the gate opens.
local function run_over_time(gate)
  gate:atomic_add(1, 1)
  while gate:atomic_load(2) == 0 do
    require("shstore.pool.worker").restart_clock()
    gate:wait(2, 0, 0.002)
  end
  gate:wait(2, 1)
end

describe("a pool with a stopped worker", function()
  it("can be killed", function()
    probes.each_step(AT_EACH_HEAP_STEP, function(probe)
      local pool, future = run_armed(probe, { workers = 2 })
      await_stop_or(probe, function()
        return future:wait(0)
      end)
      support.kill(pool:pids()[1])
      pool:kill()
    end)
  end)

  it("times its job out", function()
    probes.each_step(AT_EACH_HEAP_STEP, function(probe)
      local _, future = run_armed(probe, { workers = 1, job_timeout = 0.05 })
      assert(future:wait(30))
      assert(future:status() == "timeout" or not probe:fired())
    end)
  end)

  it("times out a job that the worker has only just claimed", function()
    local probe = probes.new("stop", 1e9, "pool.job_claimed")
    probe:arm "children"
    local pool = new_pool { workers = 1 }
    probe:rewind(1)
    local future = pool:with({ timeout = 0.02 }):submit(os.clock)
    assert(future:wait(30) and future:status() == "timeout")
  end)
end)

describe("a pool beside a stopped process", function()
  it("still cancels, times out and is killed", function()
    probes.each_step(AT_EACH_HEAP_STEP, function(probe)
      local pool, gate = new_pool { workers = 3 }, helpers.gate()
      local late = pool:with({ timeout = 0.03 }):submit_to(1, run_over_time, gate)
      local doomed = pool:submit_to(2, run_over_time, gate)
      local argument = shstore.new("uint8", 1e5)
      local last = pool:submit_to(3, run_over_time, gate, argument)
      helpers.await_arrivals(gate, 3)
      local pid, outsider = pool:pids()[2], probe:fork(use_every_lock)
      await_stop_or(probe, function()
        return outsider:poll()
      end)
      argument:release()
      helpers.open(gate)
      doomed:cancel { kill = true }
      support.wait_gone(pid)
      assert(late:wait(30) and late:status() == "timeout")
      pool:kill()
      assert.equal("cancelled", last:status())
      outsider:kill():wait()
    end)
  end)
end)
