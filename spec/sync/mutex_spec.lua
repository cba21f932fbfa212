local helpers = require "spec.channels.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local code = helpers.code

local function kill_an_owner(mutex)
  helpers
    .fork_and_linger(function()
      mutex:lock()
    end)
    :kill()
    :wait()
end

local function is_free(mutex)
  local locked, died = mutex:lock(0)
  return locked and mutex:unlock() and died == nil
end

describe("a mutex", function()
  it("lets one process in at a time", function()
    local mutex, total, children = shstore.mutex(), shstore.new("int32", 1), {}
    for i = 1, 4 do
      children[i] = support.fork(function()
        for _ = 1, 10000 do
          mutex:lock()
          total:atomic_store(1, total:atomic_load(1) + 1)
          mutex:unlock()
        end
      end)
    end
    for _, child in ipairs(children) do
      child:get()
    end
    assert.equal(40000, total[1])
  end)

  it("times out while another process has it, which alone can unlock it", function()
    local mutex = shstore.mutex()
    mutex:lock()
    support
      .fork(function()
        for _, seconds in ipairs { 0, 0.001, 0.08 } do
          assert.equal("ETIMEDOUT", code(mutex:lock(seconds)))
        end
        assert.error_matches(function()
          mutex:unlock()
        end, "not locked by this thread")
      end)
      :get()
    assert.equal(mutex, mutex:unlock())
  end)

  it("raises when locked twice or unlocked twice", function()
    local mutex = shstore.mutex()
    mutex:lock()
    assert.error_matches(function()
      mutex:lock()
    end, "already locked")
    mutex:unlock()
    assert.error_matches(function()
      mutex:unlock()
    end, "not locked")
  end)

  it("tells the next owner, and only that one, that the last was killed", function()
    local mutex = shstore.mutex()
    kill_an_owner(mutex)
    assert.same({ true, "EOWNERDEAD" }, { mutex:lock() })
    assert.is_true(is_free(mutex:unlock()))
  end)

  it("tells a process that was waiting for it", function()
    local mutex = shstore.mutex()
    local owner = helpers.fork_and_linger(function()
      mutex:lock()
    end)
    local waiter = support.fork(function()
      return mutex:lock()
    end)
    support.wait_state(waiter.pid, "S")
    owner:kill():wait()
    assert.same({ true, "EOWNERDEAD" }, { waiter:get() })
  end)

  it("keeps itself mapped while locked, so that its owner's death is seen", function()
    local name = support.unique_name()
    local mutex = shstore.mutex { name = name }
    local script = [[
      local mutex = assert(require("shstore").open(...))
      mutex:lock()
      mutex:release()
      collectgarbage()
    ]]
    support.start(script, { args = { name } }):get()
    assert.same({ true, "EOWNERDEAD" }, { mutex:lock(10) })
    mutex:unlock()
  end)

  it("tells apart owners in two containers that have the same thread id", function()
    local contained = { "unshare", "--user", "--map-root-user", "--pid", "--fork" }
    if not support.run({ "sh", "-c", table.concat(contained, " ") .. " true" }).ok then
      pending "process id namespaces are not permitted"
    end
    local name = support.unique_name()
    local mutex = shstore.mutex { name = name }
    local function start(script)
      local command = { unpack(contained) }
      local source = ("local m = assert(require('shstore').open %q) %s"):format(name, script)
      table.move({ support.luajit, "-e", source }, 1, 3, #command + 1, command)
      return support.start(command)
    end
    local owner = start "m:lock() print 'locked' io.flush() io.read() m:unlock()"
    owner:read_line()
    local other = start "print(select(3, m:lock(0.01)), (pcall(m.unlock, m)))"
    assert.equal("ETIMEDOUT\tfalse\n", other:get())
    owner:get()
    assert.is_true(is_free(mutex))
  end)

  it("moves to a name with the news of a dead owner, but not while locked", function()
    support.require_linux "fork"
    local mutex = shstore.mutex()
    mutex:lock()
    assert.error_matches(function()
      mutex:share "name"
    end, "locked mutex cannot move")
    kill_an_owner(mutex:unlock())
    assert.same({ true, "EOWNERDEAD" }, { shstore.open(mutex:share "name"):lock() })
    assert.is_true(is_free(mutex:unlock()))
  end)

  describe("with", function()
    it("passes arguments and results, nils included", function()
      local mutex = shstore.mutex()
      local function count(...)
        assert.has_error(function()
          mutex:lock()
        end)
        return select("#", ...), nil
      end
      assert.equal(2, select("#", mutex:with(count)))
      assert.equal(3, (mutex:with(count, nil, 2, nil)))
      assert.is_true(is_free(mutex))
    end)

    it("unlocks and rethrows the very error", function()
      local mutex, problem = shstore.mutex(), {}
      assert.equal(problem, select(2, pcall(mutex.with, mutex, error, problem)))
      assert.is_true(is_free(mutex))
    end)

    it("unlocks even if the function releases the mutex", function()
      local mutex = shstore.mutex()
      local twin = shstore.open(mutex:share())
      mutex:with(mutex.release, mutex)
      assert.is_true(is_free(twin))
    end)

    it("raises instead of calling when the owner died", function()
      local mutex = shstore.mutex()
      kill_an_owner(mutex)
      assert.error_matches(function()
        mutex:with(error, "called")
      end, "EOWNERDEAD")
      assert.is_true(is_free(mutex))
    end)

    it("refuses what cannot be called", function()
      assert.error_matches(function()
        shstore.mutex():with(5)
      end, "fn must be a function")
    end)
  end)
end)
