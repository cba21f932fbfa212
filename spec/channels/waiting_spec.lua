local helpers = require "spec.channels.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local code, wait_asleep = helpers.code, helpers.wait_asleep

describe("a blocked process", function()
  local function receiver(channel)
    return support.fork(function()
      local value, _, errno = channel:receive()
      return value or errno
    end)
  end

  local function sender(channel, value)
    return support.fork(function()
      local _, _, errno = channel:send(value)
      return errno or "sent"
    end)
  end

  it("stays asleep until a message comes, or room", function()
    local empty, full = shstore.channel(1), shstore.channel(1):send "first"
    local receiving, sending = receiver(empty), sender(full, helpers.LARGE)
    wait_asleep(receiving, sending)
    empty:send "news"
    assert.equal("first", full:receive())
    assert.same({ "news", "sent" }, { receiving:get(), sending:get() })
    assert.equal(helpers.LARGE, full:receive())
  end)

  it("is woken by close", function()
    local empty, full = shstore.channel(1), shstore.channel(1):send "first"
    local children = { receiver(empty), receiver(empty), sender(full, 1), sender(full, 2) }
    wait_asleep(unpack(children))
    empty:close()
    full:close()
    for _, child in ipairs(children) do
      assert.equal("EPIPE", child:get())
    end
    assert.same({ "first" }, helpers.drain(full))
  end)

  it("gets the message when others that waited first are stopped or dead", function()
    local channel = shstore.channel()
    local stopped, killed = receiver(channel), receiver(channel)
    wait_asleep(stopped, killed)
    local survivor = receiver(channel)
    support.wait_state(stopped:kill("STOP").pid, "T")
    killed:kill()
    channel:send "news"
    assert.equal("news", survivor:get())
    killed:wait()
    stopped:kill():wait()
  end)

  it("never finds a busy channel empty or full when it polls", function()
    local channel, children = shstore.channel(4), {}
    for i = 1, 4 do
      children[i] = support.fork(function()
        for _ = 1, 20000 do
          assert(channel:send(i, 0))
          assert(channel:receive(0))
        end
      end)
    end
    for _, child in ipairs(children) do
      child:get()
    end
    assert.equal("ETIMEDOUT", code(channel:receive(0)))
  end)
end)

describe("a signal during a blocking call", function()
  -- Each call blocks for ever, until the spec does what `unblock` does.
  local CALLS = {
    receive = {
      call = "assert(shared.empty:receive())",
      unblock = function(shared)
        shared.empty:send(1)
      end,
    },
    send = {
      call = "assert(shared.full:send(shstore.new('uint8', 8)))",
      unblock = function(shared)
        shared.full:receive()
      end,
    },
    lock = {
      call = "assert(shared.locked:lock()) shared.locked:unlock()",
      unblock = function(shared)
        shared.locked:unlock()
      end,
    },
    with = { call = "shared.locked:with(error)" },
    ["a condition's wait"] = {
      call = "shared.free:with(function() assert(shared.condition:wait(shared.free)) end)",
      unblock = function(shared)
        shared.free:with(shared.condition.signal, shared.condition)
      end,
    },
    ["a storage's wait"] = {
      call = "assert(shared.word:wait(1, 0))",
      unblock = function(shared)
        shared.word:atomic_store(1, 1):notify(1)
      end,
    },
  }

  local function start_blocked(script)
    local shared = {
      empty = shstore.channel(),
      full = shstore.channel(1):send(1),
      locked = shstore.mutex(),
      free = shstore.mutex(),
      condition = shstore.condition(),
      word = shstore.new("int32", 1),
    }
    shared.locked:lock()
    support.defer(function()
      pcall(shared.locked.unlock, shared.locked)
    end)
    local courier = shstore.channel():send(shared)
    local prelude = [[
      local shstore = require "shstore"
      local shared = assert(shstore.open(...)):receive()
    ]]
    local child = support.start(prelude .. script, { args = { courier:share() }, group = true })
    assert.equal("ready", child:read_line())
    courier:release()
    support.wait_state(child.pid, "S")
    return child, shared
  end

  for name, case in pairs(CALLS) do
    it("interrupts " .. name .. " when it is one Ctrl-C", function()
      local child, shared = start_blocked("print 'ready' " .. case.call)
      support.kill(-child.pid, "INT")
      local outcome = child:wait()
      assert.equal(1, outcome.status)
      assert.matches("interrupted!", outcome.stderr)
      assert.same({ true }, { shared.free:lock(0) })
      shared.free:unlock()
    end)

    if case.unblock then
      it("leaves " .. name .. " waiting when it is handled", function()
        support.require_linux "a signal handler"
        -- The handler is a C function that does no harm, and a timer calls it all the time.
        local child, shared = start_blocked([[
          local ffi = require "ffi"
          ffi.cdef "void *signal(int, void *); int getpid(void); int ualarm(int, int);"
          ffi.C.signal(14, ffi.C.getpid)
          ffi.C.ualarm(500, 500)
          print "ready"
        ]] .. case.call)
        local function switches()
          local status = support.read_file("/proc/" .. child.pid .. "/status")
          return tonumber(status:match "\nvoluntary_ctxt_switches:%s*(%d+)")
        end
        local enough = switches() + 20
        support.wait_until(function()
          return switches() > enough
        end, "twenty signals")
        assert.is_nil(child:poll())
        case.unblock(shared)
        child:get()
      end)
    end
  end

  it("interrupts a receiver in a compiled loop that is always about to get a message", function()
    local child, shared = start_blocked "print 'ready' while true do shared.empty:receive() end"
    for i = 1, 10000 do
      shared.empty:send(i)
    end
    support.kill(-child.pid, "INT")
    support.wait_until(function()
      shared.empty:send(0, 0)
      return child:poll()
    end)
    assert.matches("interrupted!", child:wait().stderr)
  end)
end)
