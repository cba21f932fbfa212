--- Isolates a run of specs. They run in a child, whose parent ends a spec that hangs, adopts
--- orphans so that every process of the run descends from it, and tidies up even after a crash.
local ffi = require "ffi"
local files = require "spec.support.files"
local inspect = require "spec.support.inspect"
local namespace = require "spec.support.linux.namespace"
local posix = require "spec.support.posix"
local watchdog = require "spec.support.watchdog"

local C, SIGNALS = posix.C, posix.SIGNALS
local run = {}

local PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
local SIG_BLOCK, SIG_SETMASK, WNOHANG = 0, 2, 1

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
      else
        watchdog.enforce(runner)
      end
    end
  end
end

local function fork_runner(tidy)
  local signals, before = ffi.new "uint64_t[16]", ffi.new "uint64_t[16]"
  for _, name in ipairs { "CHLD", "HUP", "INT", "PIPE", "TERM" } do
    C.sigaddset(signals, SIGNALS[name])
  end
  C.sigprocmask(SIG_BLOCK, signals, before)
  C.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
  local runner = posix.fork()
  if runner ~= 0 then
    watchdog.finish(watch_over(runner, signals), tidy)
  end
  C.prctl(PR_SET_PDEATHSIG, SIGNALS.KILL, 0, 0, 0)
  C.sigprocmask(SIG_SETMASK, before, nil)
end

--- Returns only in the child.
function run.isolate()
  local directory = files.make_run_directory()
  C.setenv("XDG_RUNTIME_DIR", directory, 1)
  C.unsetenv "SPEC_PRIVATE_SHM"
  if namespace.is_permitted() then
    namespace.mount_tmpfs { ["/dev/shm"] = 0 }
    C.setenv("SPEC_PRIVATE_SHM", "1", 1)
  end
  watchdog.begin "loading the specs"
  fork_runner(function()
    for _, name in ipairs(inspect.shm_names()) do
      files.remove_tree("/dev/shm/" .. name)
    end
    files.remove_tree(directory)
  end)
end

return run
