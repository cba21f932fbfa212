--- As much of linux/posix.lua as Windows can do. A spec that calls anything else is pending.
local ffi = require "ffi"
local system = require "spec.support.system"
local win32 = require "spec.support.windows.win32"

local SIGNALS = require "spec.support.signals"
-- A killed process exits as a shell would report it, and a crash with the exception's code.
local SIGNAL_OF_EXIT = {
  [128 + SIGNALS.KILL] = SIGNALS.KILL,
  [128 + SIGNALS.TERM] = SIGNALS.TERM,
  [0xc0000005] = SIGNALS.SEGV,
  [0xc000001d] = SIGNALS.ILL,
  [0xc000013a] = SIGNALS.INT,
  [0xc0000409] = SIGNALS.ABRT,
}
local O_RDWR, O_TEMPORARY, O_NOINHERIT, O_CREAT, O_BINARY = 2, 0x40, 0x80, 0x100, 0x8000
local READ_WRITE_MODE, INFINITE, WNOHANG = 0x180, 0xffffffff, 1

local function lacking(present)
  return setmetatable(present, {
    __index = function(_, name)
      return function()
        system.require_linux(name)
      end
    end,
  })
end

local C = lacking { chdir = win32._chdir, close = win32._close, getpid = win32.GetCurrentProcessId }
local posix = lacking { C = C, SIGNALS = SIGNALS }

-- So that it travels to a child by name.
package.loaded["spec.support.windows.posix.C"] = C

--- By pid, the handles of the children that have not been waited for.
posix.children = {}

local buffer, counter, frequency = ffi.new "char[65536]", ffi.new "int64_t[1]", ffi.new "int64_t[1]"
win32.QueryPerformanceFrequency(frequency)

function posix.check(result, what)
  if result < 0 then
    error(what .. ": " .. ffi.string(win32.strerror(ffi.errno())), 2)
  end
  return result
end

function posix.now()
  win32.QueryPerformanceCounter(counter)
  return tonumber(counter[0]) / tonumber(frequency[0])
end

function C.usleep(microseconds)
  counter[0] = -10 * microseconds
  return win32.NtDelayExecution(false, counter)
end

function C.setenv(name, value)
  return win32._putenv(name .. "=" .. value)
end

function C.unsetenv(name)
  return C.setenv(name, "")
end

function posix.exit(status)
  win32.fflush(nil)
  win32.TerminateProcess(win32.GetCurrentProcess(), status)
end

-- A console does this for Ctrl-C. The function has one address in every process.
local function interrupt(process)
  local routine = win32.GetProcAddress(win32.GetModuleHandleA "kernel32", "CtrlRoutine")
  win32.CloseHandle(win32.CreateRemoteThread(process, nil, 0, routine, nil, 0, nil))
end

local function terminator(signal)
  return function(process)
    win32.TerminateProcess(process, 128 + signal)
  end
end

local ACTIONS = {
  [SIGNALS.INT] = interrupt,
  [SIGNALS.KILL] = terminator(SIGNALS.KILL),
  [SIGNALS.TERM] = terminator(SIGNALS.TERM),
  [SIGNALS.STOP] = win32.NtSuspendProcess,
  [SIGNALS.CONT] = win32.NtResumeProcess,
}

function C.kill(pid, signal)
  if not ACTIONS[signal] then
    system.require_linux("signal " .. signal)
  end
  -- A process and its descendants stand for its group.
  local others = pid < 0 and require("spec.support.inspect").descendants(-pid) or {}
  for _, member in ipairs { math.abs(pid), unpack(others) } do
    win32.with_process(member, ACTIONS[signal])
  end
end

function C.waitpid(pid, status, flags)
  pid = pid == -1 and next(posix.children) or pid
  local process, code = posix.children[pid], ffi.new "uint32_t[1]"
  if not process then
    return -1
  elseif win32.WaitForSingleObject(process, flags == WNOHANG and 0 or INFINITE) ~= 0 then
    return 0
  end
  win32.GetExitCodeProcess(process, code)
  win32.CloseHandle(process)
  posix.children[pid] = nil
  if status then
    status[0] = SIGNAL_OF_EXIT[code[0]] or math.min(code[0], 255) * 256
  end
  return pid
end

function C.open(path, access)
  if path:find "^/proc/" or path:find "^/dev/" then
    system.require_linux(path:match "^/%l+")
  end
  return win32._open(path, access + O_BINARY + O_NOINHERIT, 0)
end

function posix.pipe()
  local ends = ffi.new "int[2]"
  posix.check(win32._pipe(ends, ffi.sizeof(buffer), O_BINARY + O_NOINHERIT), "pipe")
  return ends[0], ends[1]
end

local serial = 0

local function unique()
  serial = serial + 1
  return ("%x-%x"):format(C.getpid(), math.floor(posix.now() * 1e3 + serial) % 2 ^ 20)
end

function posix.scratch_file(label)
  local path = ("%s/%s-%s-%d"):format(os.getenv "TMPDIR", label, unique(), serial)
  local flags = O_RDWR + O_CREAT + O_TEMPORARY + O_BINARY + O_NOINHERIT
  return posix.check(win32._open(path, flags, READ_WRITE_MODE), path)
end

function posix.mkdtemp(template)
  local path = template:gsub("XXXXXX$", unique())
  win32.check(win32.CreateDirectoryW(win32.wide(path), nil), path)
  return path
end

function posix.readable(fd, seconds)
  local deadline, count = posix.now() + (seconds or 0), ffi.new "uint32_t[1]"
  while win32.PeekNamedPipe(win32._get_osfhandle(fd), nil, 0, nil, count, nil) ~= 0 do
    if count[0] > 0 or posix.now() >= deadline then
      return count[0] > 0
    end
    C.usleep(1000)
  end
  return true
end

function posix.read(fd, most)
  local count = win32._read(fd, buffer, math.min(most or math.huge, ffi.sizeof(buffer)))
  return posix.check(count, "read") > 0 and ffi.string(buffer, count) or nil
end

function posix.contents(fd)
  local parts = {}
  win32._lseeki64(fd, 0, 0)
  repeat
    local bytes = posix.read(fd)
    parts[#parts + 1] = bytes
  until not bytes
  return table.concat(parts)
end

function posix.write(fd, bytes)
  assert(posix.check(win32._write(fd, bytes, #bytes), "write") == #bytes)
end

function posix.list(path)
  local names, entry = {}, ffi.new "struct { uint32_t facts[11]; uint16_t name[274]; }"
  local search = win32.FindFirstFileW(win32.wide(path .. "/*"), entry)
  if search == win32.INVALID_HANDLE then
    return names
  end
  repeat
    local name = win32.narrow(entry.name)
    names[#names + 1] = name ~= "." and name ~= ".." and name or nil
  until win32.FindNextFileW(search, entry) == 0
  win32.FindClose(search)
  table.sort(names)
  return names
end

function posix.exists(path)
  return win32.GetFileAttributesW(win32.wide(path)) ~= 0xffffffff
end

function posix.remove(path)
  local NORMAL, wide = 0x80, win32.wide(path)
  win32.SetFileAttributesW(wide, NORMAL)
  return win32.DeleteFileW(wide) ~= 0 or win32.RemoveDirectoryW(wide) ~= 0
end

--- No spec makes a link here.
function posix.readlink()
  return nil
end

local function buffered_path()
  return (win32.narrow(buffer):gsub("\\", "/"))
end

function posix.cwd()
  win32.GetCurrentDirectoryW(ffi.sizeof(buffer) / 2, buffer)
  return buffered_path()
end

function posix.program()
  win32.GetModuleFileNameW(nil, buffer, ffi.sizeof(buffer) / 2)
  return buffered_path()
end

--- Without a file, the memory is this process's alone.
function posix.shared(ctype, fd)
  local PAGE_READWRITE, FILE_MAP_WRITE = 4, 2
  local file = fd and win32._get_osfhandle(fd) or win32.INVALID_HANDLE
  local section = win32.CreateFileMappingW(file, nil, PAGE_READWRITE, 0, ffi.sizeof(ctype), nil)
  local address = win32.MapViewOfFile(win32.check(section, "section"), FILE_MAP_WRITE, 0, 0, 0)
  win32.CloseHandle(section)
  local pointer = ffi.cast(ffi.typeof("$ *", ffi.typeof(ctype)), win32.check(address, "view"))
  return ffi.gc(pointer, function()
    win32.UnmapViewOfFile(address)
  end)
end

return posix
