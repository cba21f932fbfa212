--- What the specs of channels and of synchronisation share.
local posix = require "spec.support.posix"
local support = require "spec.support"

local helpers = {}

--- Too large for a slot, but not for a channel's arena.
helpers.MEDIUM = ("0123456789"):rep(500)
--- Too large for any arena, so that it spills.
helpers.LARGE = ("0123456789"):rep(27000)

-- Several times the longest timed sleep that a blocked call takes.
local QUIET_SECONDS = 0.2

local function switches(pid)
  local status = assert(support.read_file("/proc/" .. pid .. "/status"), "no such process")
  return status:match "\nvoluntary_ctxt_switches:.*"
end

--- Waits until the children are blocked and have stopped waking by themselves.
function helpers.wait_asleep(...)
  local children = { ... }
  local function snapshot()
    local parts = {}
    for i, child in ipairs(children) do
      support.wait_state(child.pid, "S")
      -- On Windows every wait wakes now and then, to look for Ctrl-C.
      parts[i] = support.is_windows and "" or switches(child.pid)
    end
    return table.concat(parts)
  end
  support.wait_until(function()
    local before = snapshot()
    posix.C.usleep(QUIET_SECONDS * 1e6)
    return snapshot() == before
  end, "the children to sleep without waking")
end

--- The code of a call that returned `nil, message, code`.
function helpers.code(value, message, code)
  assert(value == nil, "the call succeeded")
  assert(type(message) == "string" and message ~= "", "the call gave no message")
  return code
end

--- Forks a child that does `work` and then waits to be killed. Returns once the work is done.
function helpers.fork_and_linger(work)
  local done = support.event()
  local child = support.fork(function()
    work()
    done:set()
    support.event():wait()
  end)
  done:wait()
  return child
end

--- Everything that can be received at once.
function helpers.drain(channel)
  local values = {}
  while true do
    local value, message, code = channel:receive(0)
    if value == nil then
      assert(code == "ETIMEDOUT" or code == "EPIPE", message)
      return values
    end
    values[#values + 1] = value
  end
end

--- For a spec in which memory that is shared by `method` outlives the only process that had it.
function helpers.require_outliving(method)
  if method == "name" then
    support.require_linux "a name that no process has open"
  end
end

--- The options for a storage that is sent to `place` by a process that may die. On Windows a name
--- would go with it, so there the storage is copied into the message.
function helpers.lasting(place)
  return support.is_windows and place and place.shared == "name" and { shared = false } or place
end

--- The options that make an object of each sharing method.
helpers.PLACES = { heap = {}, name = { shared = "name" } }

return helpers
