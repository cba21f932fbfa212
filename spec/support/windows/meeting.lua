--- Events and pipes. Each is a path, so that it can be sent to a child that is not forked.
local buffer = require "string.buffer"
local files = require "spec.support.files"
local posix = require "spec.support.posix"
local wait = require "spec.support.wait"

local Event, Pipe = {}, {}
Event.__index, Pipe.__index = Event, Pipe
local meeting = { Event = Event, Pipe = Pipe }

-- It goes with the run's directory.
local function new_path()
  return ("%s/%s"):format(os.getenv "TMPDIR", files.unique_name())
end

function meeting.event()
  return setmetatable({ path = new_path() }, Event)
end

function Event:set()
  files.write_file(self.path, "")
end

function Event:is_set()
  return posix.exists(self.path)
end

function Event:wait(timeout)
  wait.wait_until(function()
    return self:is_set()
  end, "an event", timeout)
end

function meeting.pipe()
  return setmetatable({ path = new_path() }, Pipe)
end

-- Each value is a numbered file, which is emptied when it is received.
function Pipe:send(value)
  local draft, number = files.write_file(new_path(), buffer.encode(value)), 1
  while not os.rename(draft, self.path .. "." .. number) do
    number = number + 1
  end
end

function Pipe:receive(timeout)
  local number, path, bytes = 0, nil, ""
  while bytes == "" do
    number = number + 1
    path = self.path .. "." .. number
    bytes = wait.wait_until(function()
      return files.read_file(path)
    end, "a value on a pipe", timeout)
  end
  files.write_file(path, "")
  return buffer.decode(bytes)
end

return meeting
