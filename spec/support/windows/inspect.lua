--- What Windows says of processes, in linux/inspect.lua's terms. Handles stand for descriptors.
local ffi = require "ffi"
local posix = require "spec.support.posix"
local system = require "spec.support.system"
local win32 = require "spec.support.windows.win32"

local inspect = {}

local SNAP_PROCESSES, SNAP_THREADS, ALL_ACCESS, WAIT_TIMEOUT = 2, 4, 0x1fffff, 258
local ProcessEntry = ffi.typeof [[struct {
  uint32_t size, usage, pid; void *heap; uint32_t module, threads, parent, priority, flags;
  uint16_t program[260];
}]]
local ThreadEntry = ffi.typeof "struct { uint32_t size, usage, id, pid, rest[3]; }"

local function each_entry(kind, Entry, first, next, visit)
  local snapshot, entry = win32.CreateToolhelp32Snapshot(kind, 0), Entry(ffi.sizeof(Entry))
  local found = first(win32.check(snapshot, "snapshot"), entry)
  while found ~= 0 do
    visit(entry)
    found = next(snapshot, entry)
  end
  win32.CloseHandle(snapshot)
end

---@return table<integer, integer> parents
---@return table<integer, string> programs
local function processes()
  local parents, programs = {}, {}
  each_entry(SNAP_PROCESSES, ProcessEntry, win32.Process32FirstW, win32.Process32NextW, function(e)
    parents[e.pid], programs[e.pid] = e.parent, win32.narrow(e.program)
  end)
  return parents, programs
end

function inspect.is_alive(pid)
  return win32.with_process(pid, function(process)
    return win32.WaitForSingleObject(process, 0) == WAIT_TIMEOUT
  end) or false
end

local function first_thread(pid)
  local id
  each_entry(SNAP_THREADS, ThreadEntry, win32.Thread32First, win32.Thread32Next, function(entry)
    id = id or entry.pid == pid and entry.id or nil
  end)
  return id and win32.OpenThread(ALL_ACCESS, 0, id)
end

local WAITS = [[NtDelayExecution NtReadFile NtSignalAndWaitForSingleObject NtWaitForAlertByThreadId
  NtWaitForMultipleObjects NtWaitForSingleObject NtWriteFile]]
local SYSTEM_CALL_BYTES, CONTEXT_CONTROL = 32, 0x100001
local Context = ffi.typeof [[struct __attribute__((aligned(16))) {
  char before[48]; uint32_t flags; char between[196]; char *instruction; char after[976];
}]]

-- Wine reports no state for a thread, so this looks at where it is.
local function is_waiting(thread)
  local context = Context { flags = CONTEXT_CONTROL }
  win32.GetThreadContext(thread, context)
  for name in WAITS:gmatch "%S+" do
    local call = ffi.cast("char *", win32.GetProcAddress(win32.GetModuleHandleA "ntdll", name))
    if context.instruction >= call and context.instruction < call + SYSTEM_CALL_BYTES then
      return true
    end
  end
end

function inspect.process_state(pid)
  local thread = inspect.is_alive(pid) and first_thread(pid) or nil
  if thread == nil then
    return posix.children[pid] and "Z" or nil
  end
  local state = win32.SuspendThread(thread) > 0 and "T" or is_waiting(thread) and "S" or "R"
  win32.ResumeThread(thread)
  win32.CloseHandle(thread)
  return state
end

function inspect.command_line(pid)
  return select(2, processes())[pid] or ""
end

function inspect.is_manager()
  return false
end

--- The name of the job that holds every process of the run whose root is `pid`.
function inspect.job_name(pid)
  return "spec-run-" .. pid
end

-- Windows finds no new parent for an orphan, so a run's root adopts those in its job.
local function adopt(root, parents)
  local JOB_OBJECT_QUERY, PROCESS_ID_LIST = 4, 3
  local job = win32.OpenJobObjectA(JOB_OBJECT_QUERY, 0, inspect.job_name(root))
  if job == nil then
    return
  end
  local list = ffi.new "struct { uint32_t assigned, count; size_t pids[2048]; }"
  win32.QueryInformationJobObject(job, PROCESS_ID_LIST, list, ffi.sizeof(list), nil)
  win32.CloseHandle(job)
  for index = 0, list.count - 1 do
    local pid = tonumber(list.pids[index])
    if pid ~= root and parents[pid] and not parents[parents[pid]] then
      parents[pid] = root
    end
  end
end

function inspect.descendants(pid)
  pid = pid or posix.C.getpid()
  local parents, programs = processes()
  adopt(pid, parents)
  for child in pairs(posix.children) do
    parents[child] = posix.C.getpid()
  end
  local found, is_found = { [0] = pid }, { [pid] = true }
  local index = 0
  while found[index] do
    for child, parent in pairs(parents) do
      if parent == found[index] and not is_found[child] and programs[child] ~= "conhost.exe" then
        found[#found + 1], is_found[child] = child, true
      end
    end
    index = index + 1
  end
  return { unpack(found) }, parents
end

function inspect.descends_from(pid, ancestor)
  for _, descendant in ipairs(inspect.descendants(ancestor)) do
    if descendant == pid then
      return true
    end
  end
  return false
end

local HANDLE_INFORMATION, NAME_INFORMATION, TYPE_INFORMATION = 64, 1, 2
local MOST_HANDLES = 2 ^ 18
local Handles = ffi.typeof [[struct {
  size_t count, reserved;
  struct { void *object; size_t pid, value; uint16_t access[3], kind, rest[4]; } entries[?];
}]]
local Text = ffi.typeof "struct { uint16_t bytes, room; uint16_t *characters; char rest[2048]; }"

local function list_handles()
  local room = 1024
  while true do
    local handles = Handles(room)
    if
      win32.NtQuerySystemInformation(HANDLE_INFORMATION, handles, ffi.sizeof(handles), nil) >= 0
    then
      return handles
    end
    room = room * 4
    assert(room <= MOST_HANDLES, "cannot list the handles")
  end
end

local function query(handle, class)
  local text = Text()
  win32.NtQueryObject(ffi.cast("void *", handle), class, text, ffi.sizeof(text), nil)
  return win32.narrow(text.characters, text.bytes / 2)
end

-- Its libraries open these at first use, and never close them.
local KEPT_BY_THE_SYSTEM = { Directory = true, Key = true }

-- Asking for a pipe's name can block.
local function describe(handle)
  local kind = query(handle, TYPE_INFORMATION)
  if KEPT_BY_THE_SYSTEM[kind] then
    return nil
  end
  local name = kind ~= "File" and query(handle, NAME_INFORMATION):match "[^\\]+$"
  return name and kind .. " " .. name or kind
end

function inspect.descriptors(pid)
  local handles, this, targets = list_handles(), posix.C.getpid(), {}
  for index = 0, tonumber(handles.count) - 1 do
    local entry = handles.entries[index]
    if entry.pid == (pid or this) then
      targets[tonumber(entry.value)] = entry.pid ~= this and "a handle" or describe(entry.value)
    end
  end
  return targets
end

function inspect.count_descriptors(pid)
  local count = 0
  for _ in pairs(inspect.descriptors(pid)) do
    count = count + 1
  end
  return count
end

local DUPLICATE_HANDLE, SAME_ACCESS = 0x40, 2

local function name_of_section(process, value)
  local copy = ffi.new "void *[1]"
  local theirs, this = ffi.cast("void *", value), win32.GetCurrentProcess()
  if win32.DuplicateHandle(process, theirs, this, copy, 0, 0, SAME_ACCESS) ~= 0 then
    local name = query(copy[0], NAME_INFORMATION):match "BaseNamedObjects\\([^\\]+)$"
    win32.CloseHandle(copy[0])
    return name
  end
end

--- The sections that any process has open, but for heaps and the library's other own.
function inspect.shm_names()
  local probe = win32.CreateFileMappingW(win32.INVALID_HANDLE, nil, 4, 0, 1, nil)
  local handles, this, kind, found, names = list_handles(), posix.C.getpid(), nil, {}, {}
  local entries, last = handles.entries, tonumber(handles.count) - 1
  for index = 0, last do
    if entries[index].pid == this and ffi.cast("void *", entries[index].value) == probe then
      kind = entries[index].kind
    end
  end
  win32.CloseHandle(probe)
  for index = 0, last do
    local entry = entries[index]
    local process = entry.kind == kind and win32.OpenProcess(DUPLICATE_HANDLE, 0, entry.pid) or nil
    if process ~= nil then
      local name = name_of_section(process, entry.value)
      win32.CloseHandle(process)
      if name and not found[name] and not name:find "^shstore%-%l+%-" then
        found[name], names[#names + 1] = true, name
      end
    end
  end
  table.sort(names)
  return names
end

local Region = ffi.typeof [[struct {
  char *base, *allocation; uint32_t first_protection; size_t bytes;
  uint32_t state, protection, type;
}]]

function inspect.count_mappings(pattern, pid)
  if pattern then
    system.require_linux "/proc"
  end
  return win32.with_process(pid, function(process)
    local MEM_MAPPED, region, count = 0x40000, Region(), 0
    while
      win32.VirtualQueryEx(process, region.base + region.bytes, region, ffi.sizeof(Region)) > 0
    do
      count = count + (region.type == MEM_MAPPED and region.base == region.allocation and 1 or 0)
    end
    return count
  end)
end

function inspect.memory(field, pid)
  if field ~= "VmHWM" and field ~= "VmRSS" then
    system.require_linux(field)
  end
  return win32.with_process(pid, function(process)
    local counters = ffi.new "struct { uint32_t size, faults; size_t VmHWM, VmRSS, rest[6]; }"
    win32.check(win32.K32GetProcessMemoryInfo(process, counters, ffi.sizeof(counters)), field)
    return tonumber(counters[field])
  end)
end

return inspect
