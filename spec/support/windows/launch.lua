--- Starting processes. In place of a fork, a new LuaJIT joins this one's heap, and is sent the
--- function with a copy of its upvalues.
local ffi = require "ffi"
local paths = require "spec.support.paths"
local posix = require "spec.support.posix"
local system = require "spec.support.system"
local wait = require "spec.support.wait"
local win32 = require "spec.support.windows.win32"

local C = posix.C
local launch = {}

local HANDLE_FLAG_INHERIT, USE_STANDARD_HANDLES = 1, 0x100
local Startup = ffi.typeof [[struct {
  uint32_t size; void *names[3]; uint32_t window[7], flags; void *reserved[2], *streams[3];
}]]
local Started = ffi.typeof "struct { void *process, *thread; uint32_t pid, thread_id; }"

-- As the C runtime splits a command line.
local function quote(word)
  return '"' .. word:gsub('(\\*)"', '%1%1\\"'):gsub("\\+$", "%0%0") .. '"'
end

local function with_environment(env, fn)
  local before = {}
  for name, value in pairs(env) do
    before[name] = os.getenv(name) or ""
    C.setenv(name, tostring(value or ""))
  end
  local result = fn()
  for name, value in pairs(before) do
    C.setenv(name, value)
  end
  return result
end

local function set_inherited(streams, flag)
  for _, fd in ipairs(streams) do
    win32.SetHandleInformation(win32._get_osfhandle(fd), HANDLE_FLAG_INHERIT, flag)
  end
end

---@param streams integer[] its standard input, output and error, then others for it to inherit
---@return integer pid
function launch.command_line(line, streams, options)
  local startup, started = Startup { ffi.sizeof(Startup) }, Started()
  startup.flags = USE_STANDARD_HANDLES
  for index = 0, 2 do
    startup.streams[index] = win32._get_osfhandle(streams[index + 1])
  end
  local cwd = options.cwd and win32.wide(options.cwd)
  win32.fflush(nil)
  set_inherited(streams, HANDLE_FLAG_INHERIT)
  local created = with_environment(options.env or {}, function()
    return win32.CreateProcessW(nil, win32.wide(line), nil, nil, 1, 0, nil, cwd, startup, started)
  end)
  set_inherited(streams, 0)
  win32.check(created, line)
  win32.CloseHandle(started.thread)
  posix.children[started.pid] = started.process
  return started.pid
end

function launch.program(words, streams, options)
  local quoted = {}
  for index, word in ipairs(words) do
    quoted[index] = quote(word)
  end
  return launch.command_line(table.concat(quoted, " "), streams, options)
end

-- This C runtime takes "line" for "full".
local BUFFER_NO_LINES = "local m = getmetatable(io.stdout) local set = m.setvbuf "
  .. "function m:setvbuf(mode, ...) return set(self, mode == 'line' and 'no' or mode, ...) end "

-- luajit.exe gets its arguments in the system's code page.
local function escape(byte)
  return "\\" .. byte:byte()
end

function launch.prepare(words)
  words[1] = words[1]:gsub("%.exe$", "") .. ".exe"
  if not posix.exists(words[1]) then
    system.require_linux(words[1]:match "([^/]*)%.exe$")
  elseif words[1] == paths.luajit and words[2] == "-e" then
    words[3] = BUFFER_NO_LINES .. words[3]:gsub("[\128-\255]", escape)
  end
  return words
end

function launch.text(output)
  return (output:gsub("\r\n", "\n"))
end

function launch.fork(fn, report, options)
  local shstore = require "shstore"
  -- A process that has no heap yet joins that of the first channel that it opens.
  local channel = shstore.channel(1)
  local can_be_sent, message = pcall(shstore.encode, { fn, channel }, { functions = true })
  channel:release()
  if not can_be_sent then
    local value = assert(message:match "cannot send: value%[1%]'s ([^;]*)", message)
    system.require_linux(("fork, for a function whose %s,"):format(value))
  end
  local request, ready, its_ready = posix.scratch_file "request", posix.pipe()
  posix.write(request, message)
  local words = { paths.luajit, paths.root .. "/spec/support/windows/child.lua" }
  for _, fd in ipairs { request, report, its_ready } do
    words[#words + 1] = tostring(tonumber(ffi.cast("intptr_t", win32._get_osfhandle(fd))))
  end
  local pid = launch.program(words, { 0, 1, 2, request, report, its_ready }, options)
  C.close(request)
  C.close(its_ready)
  -- A forked child holds what it uses from the start.
  wait.wait_until(function()
    return posix.readable(ready, 1)
  end, "a child to start")
  C.close(ready)
  return pid
end

return launch
