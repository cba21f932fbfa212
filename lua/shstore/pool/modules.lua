--- A worker's half of `pool:reload`: loading modules anew, so that all or none of them change.
--- shstore.pool.reload describes the steps.
local guard = require "shstore.native.guard"
local retire = require("shstore.serializer.modules").retire
local worker = require "shstore.pool.worker"

local modules = {}

---@class shstore.ModuleVersion
---@field name string
---@field bytecode? string without it, the worker searches for the module itself

--- The values that some fields of some tables had.
---@alias shstore.Snapshot { owner: table, key: any, value: any }[]

local loaded, preload = package.loaded, package.preload
-- What `require` keeps in the place of a module that failed, or is loading like this one.
local PLACEHOLDER = loaded["shstore.pool.modules"]

--- The gate is a storage by which the caller holds the workers during a reload. Its first element
--- has one of these values. Element `1 + id` is set once that worker has begun to load.
modules.QUEUEING, modules.LOADING, modules.OVER = 0, 1, 2

--- What this worker has loaded for a reload that is not in force yet.
---@type { number: integer, worker: shstore.Worker?, changes: shstore.Snapshot }?
local staged

---@param owner table
---@param versions shstore.ModuleVersion[]
---@return shstore.Snapshot
local function snapshot_of(owner, versions)
  local snapshot = {}
  for i, version in ipairs(versions) do
    snapshot[i] = { owner = owner, key = version.name, value = rawget(owner, version.name) }
  end
  return snapshot
end

---@param snapshot shstore.Snapshot
local function restore(snapshot)
  for _, field in ipairs(snapshot) do
    rawset(field.owner, field.key, field.value)
  end
end

--- The present values of the fields that have changed.
---@param snapshot shstore.Snapshot
---@return shstore.Snapshot
local function changes_since(snapshot)
  local changes = {}
  for _, field in ipairs(snapshot) do
    local value = rawget(field.owner, field.key)
    if not rawequal(value, field.value) then
      changes[#changes + 1] = { owner = field.owner, key = field.key, value = value }
    end
  end
  return changes
end

--- Has the next `require` of each module run that version.
---@param versions shstore.ModuleVersion[]
local function unload(versions)
  for _, version in ipairs(versions) do
    loaded[version.name] = nil
    if version.bytecode then
      preload[version.name] = assert(load(version.bytecode, "=" .. version.name, "b"))
    end
  end
end

--- The storages that the modules make belong to no scope.
---@param versions shstore.ModuleVersion[]
local function require_all(versions)
  for _, version in ipairs(versions) do
    local ok, problem = guard.try(guard.apart, require, version.name)
    if not ok then
      error(("cannot reload '%s': %s"):format(version.name, tostring(problem)), 0)
    end
  end
end

--- The modules that are loading, or have failed to.
---@return table<string, true>
local function placeholders()
  local found = {}
  for name, contents in next, loaded do
    found[name] = rawequal(contents, PLACEHOLDER) or nil
  end
  return found
end

--- Loads the modules, and then puts back the old ones and the globals that they overwrote.
---@param versions shstore.ModuleVersion[]
---@return shstore.Snapshot changes what puts the new ones in force
local function stage(versions)
  local before, loaders = snapshot_of(loaded, versions), snapshot_of(preload, versions)
  for key, value in next, _G do
    before[#before + 1] = { owner = _G, key = key, value = value }
  end
  local unfinished = placeholders()
  return guard.finally(function()
    restore(loaders)
    restore(before)
    -- A dependency that failed must be tried again by the next reload.
    for name in pairs(placeholders()) do
      loaded[name] = unfinished[name] and PLACEHOLDER or nil
    end
  end, function()
    unload(versions)
    require_all(versions)
    return changes_since(before)
  end)
end

modules.stage, modules.put_in_force = stage, restore

--- The job that loads the modules.
---@param gate shstore.Storage
---@param id integer the worker's
---@param number integer the reload's
---@param versions shstore.ModuleVersion[]
function modules.try(gate, id, number, versions)
  gate:atomic_store(1 + id, 1)
  while gate:atomic_load(1) == modules.QUEUEING do
    gate:wait(1, modules.QUEUEING)
  end
  gate:release()
  staged = { number = number, worker = worker.current, changes = stage(versions) }
end

--- The job that follows it, and keeps the worker from other jobs until the reload is over.
---@param gate shstore.Storage
function modules.hold(gate)
  local phase = gate:atomic_load(1)
  while phase ~= modules.OVER do
    gate:wait(1, phase)
    phase = gate:atomic_load(1)
  end
  gate:release()
end

local function do_nothing() end

--- The pool's update. A worker that has staged this reload only has to put it in force. Any other
--- is a replacement, whose `init` must see the new modules and may be needed to load them.
---@param number integer of the latest reload
---@param versions shstore.ModuleVersion[] from all of the pool's reloads
---@return fun() after_init
function modules.update(number, versions)
  local own = staged
  staged = nil
  if own and own.number == number and own.worker == worker.current then
    restore(own.changes)
    return do_nothing
  end
  local loaders = snapshot_of(preload, versions)
  unload(versions)
  return function()
    guard.finally(function()
      restore(loaders)
    end, require_all, versions)
  end
end

--- The whole of a reload, in a pool with no workers.
---@param versions shstore.ModuleVersion[]
---@param keeps_names boolean whether the program's references to the old modules are still to be
---  sent by name, so that its jobs get the new ones as they would in a worker
function modules.replace(versions, keeps_names)
  local changes = stage(versions)
  if keeps_names then
    retire(versions)
  end
  -- As a cleanup, this runs to its end even if it is interrupted.
  guard.finally(function()
    restore(changes)
  end, do_nothing)
end

return modules
