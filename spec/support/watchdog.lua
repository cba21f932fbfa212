--- The time limit of what is running, which the parent of the process that runs the specs enforces.
local ffi = require "ffi"
local inspect = require "spec.support.inspect"
local posix = require "spec.support.posix"

local C, SIGNALS = posix.C, posix.SIGNALS
local watchdog = {}

local TIMEOUT = tonumber(os.getenv "SPEC_TIMEOUT") or 60
-- How long an interrupted spec has to unwind before the whole run is killed.
local GRACE = 5

local Watch = ffi.typeof "struct { volatile double deadline; volatile bool hung; char name[400]; }"
local watch = posix.shared(Watch)

--- Keeps the limit in a file, for a child that is not forked.
function watchdog.keep_in(fd)
  watch = posix.shared(Watch, fd)
end

--- Gives what is running `seconds` from now.
function watchdog.allow(seconds)
  watch.deadline = posix.now() + seconds
end

function watchdog.begin(name)
  ffi.copy(watch.name, name:sub(1, ffi.sizeof(watch.name) - 1))
  watch.hung = false
  watchdog.allow(TIMEOUT)
end

function watchdog.has_fired()
  return watch.hung
end

local function report(what)
  io.stdout:write(("\n%s: %s\n"):format(what, ffi.string(watch.name)))
end

--- Interrupts the runner if its time is up. That makes luajit raise an error at the line that hung,
--- unless it is in a compiled loop.
function watchdog.enforce(runner)
  if posix.now() <= watch.deadline then
    return
  elseif watch.hung then
    report "Hung beyond interrupting"
    C.kill(runner, SIGNALS.KILL)
  else
    report "Hung"
    for _, pid in ipairs(inspect.descendants()) do
      print("", pid, inspect.process_state(pid), inspect.command_line(pid):sub(1, 70))
    end
    watch.hung = true
    C.kill(runner, SIGNALS.INT)
  end
  watchdog.allow(GRACE)
end

--- Ends the parent, given the runner's status as from waitpid. It calls `tidy` once every process
--- of the run has ended.
function watchdog.finish(status, tidy)
  if status % 128 ~= 0 then
    report("Ended by signal " .. status % 128)
  end
  repeat
    local left = inspect.descendants()
    for _, pid in ipairs(left) do
      C.kill(pid, SIGNALS.KILL)
    end
  until C.waitpid(-1, nil, 0) < 0 and #left == 0
  tidy()
  posix.exit(status == 0 and 0 or 1)
end

return watchdog
