--- Ways to wait for another process. Each raises if it is still waiting after `timeout` seconds.
local buffer = require "string.buffer"
local ffi = require "ffi"
local inspect = require "spec.support.inspect"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"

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

local Event = {}
Event.__index = Event

--- A flag shared with the children forked after it is made. It holds no descriptor.
function wait.event()
  return setmetatable({ flag = posix.shared "volatile int" }, Event)
end

function Event:set()
  self.flag[0] = 1
end

function Event:is_set()
  return self.flag[0] == 1
end

function Event:wait(timeout)
  wait.wait_until(function()
    return self:is_set()
  end, "an event", timeout)
end

local Pipe = {}
Pipe.__index = Pipe

--- Carries plain values one way between forked processes. It is closed when the spec ends.
function wait.pipe()
  local pipe = setmetatable({}, Pipe)
  pipe.reader, pipe.writer = posix.pipe()
  scope.defer(function()
    posix.C.close(pipe.reader)
    posix.C.close(pipe.writer)
  end)
  return pipe
end

function Pipe:send(value)
  local bytes = buffer.encode(value)
  posix.write(self.writer, ffi.string(ffi.new("uint32_t[1]", #bytes), 4) .. bytes)
end

local function read_exactly(fd, count, timeout)
  local bytes = ""
  while #bytes < count do
    wait.wait_until(function()
      return posix.readable(fd, 0.1)
    end, "a value on a pipe", timeout)
    bytes = bytes .. posix.read(fd, count - #bytes)
  end
  return bytes
end

function Pipe:receive(timeout)
  local length = ffi.new "uint32_t[1]"
  ffi.copy(length, read_exactly(self.reader, 4, timeout), 4)
  return buffer.decode(read_exactly(self.reader, length[0], timeout))
end

return wait
