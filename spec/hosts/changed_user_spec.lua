local support = require "spec.support"

-- `worker` forks as a server's master does. The child becomes another user if it can, and is not
-- dumpable either way, so its /proc entries are closed to its siblings.
local PRELUDE = [[
  local ffi, shstore = require "ffi", require "shstore"
  local support = require "spec.support"
  local C = require("spec.support.posix").C
  local function worker(fn)
    return support.fork(function()
      assert(not support.is_root() or C.setgid(65534) == 0 and C.setuid(65534) == 0)
      assert(C.prctl(4, 0, 0, 0, 0) == 0)
      return fn()
    end)
  end
]]

local function master(script)
  return support.start(PRELUDE .. script):get()
end

describe("a worker that has changed its user", function()
  it("allocates on its master's heap, and sends that to a sibling", function()
    master [[
      local channel = shstore.channel()
      worker(function() assert(channel:send(shstore.new("int32", 1e6):fill(7))) end):get()
      assert(worker(function() return channel:receive(0)[1e6] end):get() == 7)
      assert(shstore.stats().live_blocks == 1)
      channel:release()]]
  end)

  it("shares a name with a sibling, which is told why a handle of its own heap fails", function()
    local said = master [[
      local handles, done = support.pipe(), support.event()
      local issuer = worker(function()
        local named = shstore.from("int32", { 7 }, { shared = "name" })
        local others = { shstore.new("int32", 1), shstore.new("int32", 1, { shared = "fd" }) }
        handles:send { named:share(), others[1]:share(), others[2]:share() }
        done:wait()
        named:release()
        return #others
      end)
      worker(function()
        local name, heap, fd = unpack(handles:receive())
        local named = assert(shstore.open(name))
        print(named[1], select(2, shstore.open(heap)))
        print(select(2, shstore.open(fd)))
        named:release()
      end):get()
      done:set()
      issuer:get()]]
    assert.matches("^7\t[^\n]*changed its user[^\n]*name[^\n]*\n[^\n]*changed its user.*name", said)
  end)

  for _, start in ipairs { "fork", "fresh", "spawn" } do
    it("is told why it cannot " .. start .. " a pool on the heap that root began", function()
      if not support.is_root() then
        pending "only root can change its user"
      end
      local outcome = support.run(PRELUDE .. ([[
        local begun = shstore.new("int32", 1)
        print(worker(function() return pcall(shstore.pool, { start = %q }) end):get())
        begun:release()]]):format(start))
      assert.matches("^false\t.*before this process changed its user.*name", outcome.stdout)
      assert.equal("", outcome.stderr)
    end)
  end
end)
