--- Helpers for specs, in one table. docs/internals/testing.md describes them.
local conditions = require "spec.support.conditions"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local system = require "spec.support.system"
local watchdog = require "spec.support.watchdog"

local support = {
  defer = scope.defer,
  event = system.load("meeting").event,
  pipe = system.load("meeting").pipe,
  is_windows = system.is_windows,
  require_linux = system.require_linux,
  --- A sharing method besides the heap, for specs that are not about descriptors.
  FD_OR_NAME = system.is_windows and "name" or "fd",
  now = posix.now,
  sanitized = conditions.sanitized,
  --- Gives a spec that is slow by nature this many seconds from now.
  allow_seconds = watchdog.allow,
}

function support.pid()
  return posix.C.getpid()
end

function support.is_root()
  return not system.is_windows and posix.C.getuid() == 0
end

--- The numbers from 1 to `count`.
function support.sequence(count)
  local list = {}
  for i = 1, count do
    list[i] = i
  end
  return list
end

--- Prints a line, such as a count, that `make test` shows even when the spec passes.
function support.note(format, ...)
  io.stdout:write("\nnote: ", format:format(...), "\n")
end

--- Makes the spec pending unless `program` is on the PATH.
function support.require_program(program)
  system.require_linux(program)
  if not support.run({ "sh", "-c", 'command -v "$0"', program }).ok then
    scope.skip(program .. " is not installed")
  end
end

for _, part in ipairs { "compiled", "files", "inspect", "outcomes", "paths", "process", "wait" } do
  for name, value in pairs(require("spec.support." .. part)) do
    support[name] = value
  end
end

return support
