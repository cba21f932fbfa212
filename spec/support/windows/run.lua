--- Isolates a run of specs. The command runs again in a child, whose parent ends a spec that hangs,
--- keeps every process of the run in a job, and tidies up even after a crash.
local ffi = require "ffi"
local files = require "spec.support.files"
local inspect = require "spec.support.inspect"
local launch = require "spec.support.windows.launch"
local posix = require "spec.support.posix"
local watchdog = require "spec.support.watchdog"
local win32 = require "spec.support.windows.win32"

local C = posix.C
local run = {}

local O_RDWR, WNOHANG, TICK_MILLISECONDS = 2, 1, 200
local is_isolated = false

local function enter_job()
  local EXTENDED_LIMITS, KILL_ON_JOB_CLOSE = 9, 0x2000
  local job = win32.check(win32.CreateJobObjectA(nil, inspect.job_name(C.getpid())), "job")
  local limits = ffi.new "struct { int64_t times[2]; uint32_t flags; int64_t rest[15]; }"
  limits.flags = KILL_ON_JOB_CLOSE
  win32.check(
    win32.SetInformationJobObject(job, EXTENDED_LIMITS, limits, ffi.sizeof(limits)),
    "job"
  )
  win32.check(win32.AssignProcessToJobObject(job, win32.GetCurrentProcess()), "job")
end

local function watch_in(path)
  local fd = posix.check(C.open(path, O_RDWR), path)
  watchdog.keep_in(fd)
  C.close(fd)
end

local function be_parent()
  local directory = files.make_run_directory()
  local env = { SPEC_WATCH = files.write_file(directory .. "/watch", ""), TMP = directory }
  watch_in(env.SPEC_WATCH)
  watchdog.begin "loading the specs"
  enter_job()
  local runner = launch.command_line(
    win32.narrow(win32.GetCommandLineW()),
    { 0, 1, 2 },
    { env = env }
  )
  local status = ffi.new "int[1]"
  while C.waitpid(runner, status, WNOHANG) == 0 do
    watchdog.enforce(runner)
    win32.WaitForSingleObject(posix.children[runner], TICK_MILLISECONDS)
  end
  watchdog.finish(status[0], function()
    files.remove_tree(directory)
  end)
end

--- Returns only in the child.
function run.isolate()
  if not is_isolated then
    watch_in(os.getenv "SPEC_WATCH" or be_parent())
    C.unsetenv "SPEC_WATCH"
    is_isolated = true
  end
end

return run
