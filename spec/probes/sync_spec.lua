local helpers = require "spec.channels.helpers"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

describe("killing a process at each step", function()
  it("of locking and unlocking leaves a mutex to the next, with the news", function()
    probes.each_step_and_recovery(function(victim, rescuer)
      local mutex = shstore.mutex()
      for _, probe in ipairs { victim, rescuer } do
        probe:run(function()
          mutex:lock()
          mutex:unlock()
        end)
      end
      assert.same({ true, rescuer:fired() and "EOWNERDEAD" }, { mutex:lock(0) })
      mutex:unlock()
    end)
  end)

  local function start_waiter(mutex, condition)
    local waiting = support.event()
    local child = support.fork(function()
      mutex:lock()
      waiting:set()
      return (condition:wait(mutex))
    end)
    waiting:wait()
    helpers.wait_asleep(child)
    return child
  end

  for _, verb in ipairs { "signal", "broadcast" } do
    it("of a " .. verb .. " leaves the next one working", function()
      probes.each_step(function(probe)
        local mutex, condition = shstore.mutex(), shstore.condition()
        local waiter = start_waiter(mutex, condition)
        probe:run(function()
          condition[verb](condition)
        end)
        condition:signal()
        assert.is_true(waiter:get())
      end)
    end)
  end

  it("of a wait leaves the other waiters to be signalled", function()
    probes.each_step(function(probe)
      local mutex, condition = shstore.mutex(), shstore.condition()
      local waiter = start_waiter(mutex, condition)
      probe:run(function()
        mutex:lock()
        condition:wait(mutex, 0.01)
      end)
      condition:signal()
      assert.is_true(waiter:get())
    end)
  end)
end)
