--- Ways to wait for another process. Each raises if it is still waiting after `timeout` seconds.
local inspect = require "spec.support.inspect"
local posix = require "spec.support.posix"

local wait = {}

-- Far longer than anything takes on a busy machine, yet shorter than the watchdog's limit.
local PATIENCE = 40

--- Calls `condition` until it gives a true value, and returns that.
---@param what? string names the condition in the error
function wait.wait_until(condition, what, timeout)
  local deadline, pause = posix.now() + (timeout or PATIENCE), 50
  while true do
    local late = posix.now() > deadline
    local value = condition()
    if value then
      return value
    elseif late then
      error("gave up waiting for " .. (what or "a condition"), 2)
    end
    posix.C.usleep(pause)
    pause = math.min(pause + 50, 2000)
  end
end

--- Waits until the process has ended, whether or not it has been reaped.
function wait.wait_gone(pid, timeout)
  wait.wait_until(function()
    return not inspect.is_alive(pid)
  end, "process " .. pid .. " to end", timeout)
end

--- Waits until the process is blocked in the kernel ("S") or stopped ("T").
function wait.wait_state(pid, state, timeout)
  wait.wait_until(function()
    return inspect.process_state(pid) == state
  end, ("process %d to be in state %s"):format(pid, state), timeout)
end

return wait
