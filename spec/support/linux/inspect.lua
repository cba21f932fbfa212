--- What /proc says of processes. A `pid` left out means this process.
local files = require "spec.support.files"
local posix = require "spec.support.posix"

local inspect = {}

local function proc(pid, entry)
  return ("/proc/%s/%s"):format(pid or "self", entry)
end

local function state_and_parent(pid)
  local state, parent = (files.read_file(proc(pid, "stat")) or ""):match ".*%) (%a) (%d+)"
  return state, tonumber(parent)
end

---@return string? state "R" running, "S" asleep, "T" stopped, "Z" dead but not reaped; nil if gone
function inspect.process_state(pid)
  return (state_and_parent(pid))
end

function inspect.is_alive(pid)
  local state = state_and_parent(pid)
  return state ~= nil and state ~= "Z" and state ~= "X"
end

function inspect.command_line(pid)
  return ((files.read_file(proc(pid, "cmdline")) or ""):gsub("%z$", ""):gsub("%z", " "))
end

function inspect.descends_from(pid, ancestor)
  repeat
    pid = select(2, state_and_parent(pid))
  until pid == nil or pid == ancestor
  return pid ~= nil
end

---@return integer[] pids children, their children and so on, dead but unreaped ones included
---@return table<integer, integer> parents
function inspect.descendants(pid)
  local children, parents = {}, {}
  for _, entry in ipairs(posix.list "/proc") do
    local child = tonumber(entry)
    local parent = child and select(2, state_and_parent(child))
    if child and parent then
      parents[child], children[parent] = parent, children[parent] or {}
      table.insert(children[parent], child)
    end
  end
  local found = {}
  local function visit(parent)
    for _, child in ipairs(children[parent] or {}) do
      found[#found + 1] = child
      visit(child)
    end
  end
  visit(pid or posix.C.getpid())
  return found, parents
end

---@return table<integer, string> targets what each open descriptor refers to
function inspect.descriptors(pid)
  local targets = {}
  for _, fd in ipairs(posix.list(proc(pid, "fd"))) do
    targets[tonumber(fd)] = posix.readlink(proc(pid, "fd/" .. fd))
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

--- Counts shared mappings, or with `pattern` all whose line in /proc/PID/maps matches it. Private
--- ones are left out by default, because LuaJIT's allocator makes and drops them as it pleases.
function inspect.count_mappings(pattern, pid)
  local count = 0
  for line in io.lines(proc(pid, "maps")) do
    count = count + (line:find(pattern or "^%S+ ...s ") and 1 or 0)
  end
  return count
end

---@param field string a size in /proc/PID/status, such as "VmRSS", "VmHWM", "RssAnon" or "RssShmem"
---@return integer bytes
function inspect.memory(field, pid)
  local status = assert(files.read_file(proc(pid, "status")), "no such process")
  return assert(tonumber(status:match("\n" .. field .. ":%s*(%d+) kB")), field) * 1024
end

--- The shared-memory names of this run. Without a private /dev/shm, only those from `unique_name`
--- can be told from other people's.
---@return string[]
function inspect.shm_names()
  local names, is_private = {}, os.getenv "SPEC_PRIVATE_SHM" ~= nil
  for _, name in ipairs(posix.list "/dev/shm") do
    -- NVIDIA's driver leaves these behind any process that made an interprocess event.
    local is_ignored = name:sub(1, 1) == "." or name:find "^cuda%.shm%."
    if not is_ignored and (is_private or name:find(files.name_prefix(), 1, true)) then
      names[#names + 1] = name
    end
  end
  return names
end

--- The manager is meant to outlive whoever started it.
function inspect.is_manager(pid)
  return files.read_file("/proc/" .. pid .. "/comm") == "shstore-manager\n"
end

return inspect
