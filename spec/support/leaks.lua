--- Finds what a spec left behind: descriptors, processes, heap bytes and shared-memory names.
local files = require "spec.support.files"
local inspect = require "spec.support.inspect"
local outcomes = require "spec.support.outcomes"
local posix = require "spec.support.posix"
local process = require "spec.support.process"

local leaks = {}

-- Workers end, and the manager removes names, a moment after the spec that caused it.
local SETTLING_SECONDS = tonumber(os.getenv "SPEC_SETTLE") or 5

local function processes()
  local found, this = {}, posix.C.getpid()
  local pids, parents = inspect.descendants(tonumber(os.getenv "SPEC_ROOT_PID"))
  for _, pid in ipairs(pids) do
    local unreaped_or_alive = parents[pid] == this or inspect.is_alive(pid)
    if pid ~= this and unreaped_or_alive and not inspect.is_manager(pid) then
      found[pid] = inspect.is_alive(pid) and inspect.command_line(pid):sub(1, 70) or "not reaped"
    end
  end
  return found
end

--- What the run holds now, once the garbage is collected.
function leaks.snapshot()
  outcomes.collect()
  local heap = require("shstore").stats()
  local names = {}
  for _, name in ipairs(inspect.shm_names()) do
    names[name] = "of shared memory"
  end
  return { heap = heap, descriptor = inspect.descriptors(), process = processes(), name = names }
end

local function compare(before, after)
  local found = {}
  for _, kind in ipairs { "process", "descriptor", "name" } do
    for key, detail in pairs(after[kind]) do
      if not before[kind][key] then
        found[#found + 1] = ("leaked %s %s (%s)"):format(kind, key, detail)
      end
    end
  end
  local bytes = after.heap.live_bytes
    - before.heap.live_bytes
    + (after.heap.overhead_bytes - before.heap.overhead_bytes)
  local blocks = after.heap.live_blocks - before.heap.live_blocks
  if bytes > 0 or blocks > 0 then
    found[#found + 1] = ("leaked %d heap bytes in %d blocks"):format(bytes, blocks)
  end
  return found
end

-- So that one spec's leak does not disturb the next.
local function remove(before, after)
  for pid in pairs(after.process) do
    if not before.process[pid] then
      process.kill(pid)
      posix.C.waitpid(pid, nil, 0)
    end
  end
  for name in pairs(after.name) do
    if not before.name[name] then
      files.remove_tree("/dev/shm/" .. name)
    end
  end
end

--- Describes what is held now that was not in the snapshot, and removes such processes and names.
---@param at_once? boolean do not wait for things to settle
---@return string[]
function leaks.since(before, at_once)
  local deadline = posix.now() + (at_once and 0 or SETTLING_SECONDS)
  while true do
    local after = leaks.snapshot()
    local found = compare(before, after)
    if #found == 0 then
      return found
    elseif posix.now() > deadline then
      remove(before, after)
      return found
    end
    -- A compiled trace keeps alive the objects that it took for constants.
    jit.flush()
    posix.C.usleep(5000)
  end
end

return leaks
