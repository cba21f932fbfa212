local helpers = require "spec.channels.helpers"
local shstore = require "shstore"
local support = require "spec.support"

describe("a condition", function()
  local mutex, condition, arrivals

  before_each(function()
    mutex, condition, arrivals = shstore.mutex(), shstore.condition(), shstore.new("int32", 1)
  end)

  after_each(function()
    mutex, condition, arrivals = nil, nil, nil
  end)

  -- Returns once the child has let go of the mutex inside its wait.
  local function start_waiter()
    local expected = arrivals[1] + 1
    local child = support.fork(function()
      mutex:lock()
      arrivals:atomic_add(1, 1)
      local woken, died = condition:wait(mutex)
      mutex:unlock()
      return died or woken
    end)
    support.wait_until(function()
      return mutex:with(arrivals.atomic_load, arrivals, 1) == expected
    end)
    return child
  end

  it("releases one waiter for each signal", function()
    local first, second = start_waiter(), start_waiter()
    assert.equal(condition, condition:signal())
    local other = support.wait_until(function()
      return first:poll() and second or second:poll() and first
    end)
    helpers.wait_asleep(other)
    assert.is_nil(other:poll())
    condition:signal()
    assert.same({ true, true }, { first:get(), second:get() })
  end)

  it("releases all of them at a broadcast", function()
    local waiters = { start_waiter(), start_waiter(), start_waiter() }
    assert.equal(condition, condition:broadcast())
    for _, waiter in ipairs(waiters) do
      assert.is_true(waiter:get())
    end
  end)

  for _, verb in ipairs { "signal", "broadcast" } do
    it("is not held up by a killed waiter, at a " .. verb, function()
      local killed, survivor = start_waiter(), start_waiter()
      helpers.wait_asleep(killed, survivor)
      killed:kill()
      condition[verb](condition)
      assert.is_true(survivor:get())
      killed:wait()
    end)
  end

  it("keeps a signal for the waiter that it was meant for", function()
    local early = start_waiter()
    support.wait_state(early:kill("STOP").pid, "T")
    condition:signal()
    local late = start_waiter()
    condition:signal()
    assert.is_true(late:get())
    assert.is_true(early:kill("CONT"):get())
  end)

  it("forgets signals that nobody waited for, and times out with the mutex locked", function()
    condition:signal():broadcast():signal()
    mutex:lock()
    for _, seconds in ipairs { 0, 0.001, 0.08 } do
      assert.equal("ETIMEDOUT", helpers.code(condition:wait(mutex, seconds)))
    end
    mutex:unlock()
  end)

  it("reports an owner who died while it waited", function()
    local waiter = start_waiter()
    local owner = helpers.fork_and_linger(function()
      mutex:lock()
      condition:signal()
    end)
    owner:kill():wait()
    assert.equal("EOWNERDEAD", waiter:get())
  end)

  it("needs a mutex that the caller has locked", function()
    assert.error_matches(function()
      condition:wait(mutex)
    end, "not locked")
    assert.error_matches(function()
      condition:wait(condition)
    end, "mutex must be a mutex")
  end)

  it("loses no signal among busy producers and consumers", function()
    local stock, children = shstore.new("int32", 1), {}
    local function consume()
      while stock:atomic_load(1) == 0 do
        condition:wait(mutex)
      end
      stock:atomic_add(1, -1)
    end
    local function produce()
      stock:atomic_add(1, 1)
      condition:signal()
    end
    for i = 1, 8 do
      children[i] = support.fork(function()
        for _ = 1, 5000 do
          mutex:with(i <= 4 and consume or produce)
        end
      end)
    end
    for _, child in ipairs(children) do
      child:get()
    end
    assert.equal(0, stock[1])
  end)

  it("works between unrelated processes by name", function()
    local script = [[
      local shstore = require "shstore"
      local mutex, condition = assert(shstore.open(arg[1])), assert(shstore.open(arg[2]))
      mutex:lock()
      print "waiting"
      print(condition:wait(mutex))
      mutex:unlock()
    ]]
    local names = { support.unique_name(), support.unique_name() }
    mutex:share("name", { name = names[1] })
    condition:share("name", { name = names[2] })
    local child = support.start(script, { args = names })
    child:read_line()
    mutex:with(condition.signal, condition)
    assert.equal("true\n", child:get())
  end)
end)

describe("Ctrl-C in a condition's wait", function()
  it("leaves the news of a dead owner for the next lock", function()
    local mutex, condition = shstore.mutex(), shstore.condition()
    local script = [[
      local shstore = require "shstore"
      local mutex, condition = assert(shstore.open(arg[1])), assert(shstore.open(arg[2]))
      mutex:lock()
      print "locked"
      io.stdout:flush()
      local _, problem = pcall(condition.wait, condition, mutex)
      mutex:unlock()
      io.write(problem)
    ]]
    local waiter = support.start(script, { args = { mutex:share(), condition:share() } })
    waiter:read_line()
    local owner = helpers.fork_and_linger(function()
      mutex:lock()
    end)
    owner:kill():wait()
    waiter:kill "INT"
    assert.matches("interrupted!", waiter:get())
    assert.same({ true, "EOWNERDEAD" }, { mutex:lock(0) })
    mutex:unlock()
  end)
end)
