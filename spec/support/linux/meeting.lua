--- Events and pipes, through which forked processes meet.
local buffer = require "string.buffer"
local ffi = require "ffi"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local wait = require "spec.support.wait"

local meeting = {}

local Event = {}
Event.__index = Event

--- A flag shared with the children forked after it is made. It holds no descriptor.
function meeting.event()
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
function meeting.pipe()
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

return meeting
