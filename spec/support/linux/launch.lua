--- Starting processes.
local conditions = require "spec.support.conditions"
local ffi = require "ffi"
local forked = require "spec.support.forked"
local posix = require "spec.support.posix"

local C = posix.C
local launch = {}

local function fork(options, body)
  local pid = posix.fork()
  if pid == 0 then
    body()
  elseif options.group then
    C.setpgid(pid, pid)
  end
  return pid
end

---@return integer pid
function launch.fork(fn, report, options)
  return fork(options, function()
    forked(function()
      conditions.apply(options)
      return fn()
    end, report)
  end)
end

local function execute(words, streams, options)
  local _, problem = pcall(function()
    for target, fd in ipairs(streams) do
      posix.check(C.dup2(fd, target - 1), "dup2")
    end
    conditions.apply(options)
    local argv = ffi.new("const char *[?]", #words + 1, words)
    argv[#words] = nil
    posix.check(C.execvp(words[1], argv), words[1])
  end)
  io.stderr:write(problem, "\n")
  posix.exit(127)
end

--- A command as this system needs it.
function launch.prepare(words)
  return words
end

---@param streams integer[] its standard input, output and error
---@return integer pid
function launch.program(words, streams, options)
  return fork(options, function()
    execute(words, streams, options)
  end)
end

--- What a program printed, with plain line ends.
function launch.text(output)
  return output
end

return launch
