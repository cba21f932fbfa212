--- The parent of the process that runs the specs. It ends a spec that hangs, adopts orphans so that
--- every process of the run descends from it, and tidies up even after a crash.
local ffi = require "ffi"
local inspect = require "spec.support.inspect"
local posix = require "spec.support.posix"

local C, SIGNALS = posix.C, posix.SIGNALS
local watchdog = {}

local PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
local SIG_BLOCK, SIG_SETMASK, WNOHANG = 0, 2, 1
-- How long an interrupted spec has to unwind before the whole run is killed.
local GRACE = 5

local watch =
  posix.shared "struct { volatile double deadline; volatile bool hung; char name[400]; }"

--- Gives what is running `seconds` from now.
function watchdog.allow(seconds)
  watch.deadline = posix.now() + seconds
end

function watchdog.begin(name, seconds)
  ffi.copy(watch.name, name:sub(1, ffi.sizeof(watch.name) - 1))
  watch.hung = false
  watchdog.allow(seconds)
end

function watchdog.has_fired()
  return watch.hung
end

local function report(what)
  io.stdout:write(("\n%s: %s\n"):format(what, ffi.string(watch.name)))
end

-- SIGINT makes luajit raise an error at the line that hung, unless that is in a compiled loop.
local function on_deadline(runner)
  if watch.hung then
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

local function watch_over(runner, signals)
  local status, tick = ffi.new "int[1]", ffi.new("long[2]", 0, 2e8)
  while true do
    local ended = C.waitpid(-1, status, WNOHANG)
    if ended == runner then
      return status[0]
    elseif ended <= 0 then
      local signal = C.sigtimedwait(signals, nil, tick)
      if signal > 0 and signal ~= SIGNALS.CHLD then
        C.kill(runner, SIGNALS.KILL)
      elseif posix.now() > watch.deadline then
        on_deadline(runner)
      end
    end
  end
end

local function kill_descendants()
  repeat
    for _, pid in ipairs(inspect.descendants()) do
      C.kill(pid, SIGNALS.KILL)
    end
  until C.waitpid(-1, nil, 0) < 0
end

--- Forks, and returns only in the child. The parent calls `tidy` once every process has ended.
function watchdog.start(tidy)
  local signals, before = ffi.new "uint64_t[16]", ffi.new "uint64_t[16]"
  for _, name in ipairs { "CHLD", "HUP", "INT", "PIPE", "TERM" } do
    C.sigaddset(signals, SIGNALS[name])
  end
  C.sigprocmask(SIG_BLOCK, signals, before)
  C.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
  local runner = posix.fork()
  if runner == 0 then
    C.prctl(PR_SET_PDEATHSIG, SIGNALS.KILL, 0, 0, 0)
    C.sigprocmask(SIG_SETMASK, before, nil)
    return
  end
  local status = watch_over(runner, signals)
  if status % 128 ~= 0 then
    report("Ended by signal " .. status % 128)
  end
  kill_descendants()
  tidy()
  posix.exit(status == 0 and 0 or 1)
end

return watchdog
