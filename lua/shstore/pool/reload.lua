--- The caller's half of `pool:reload`.
---
--- 1. It compiles the modules, so that every worker and every later replacement runs the same code,
---    whatever then happens to the files.
--- 2. It queues two urgent jobs for each worker. The first loads the modules and sets them aside.
---    The second waits at a gate, so that no other job starts meanwhile.
--- 3. If every worker has loaded them, it makes them the pool's update, which a worker applies
---    before its next job. That one write decides the reload.
--- 4. Whatever happened, it opens the gate.
---
--- A caller that runs ranges of `parallel_for` loads the modules too: it sets them aside before
--- step 2, and puts them in force in step 4.
local check = require "shstore.check"
local dump = require("shstore.serializer.code").dump
local futures = require "shstore.pool.future"
local groups = require "shstore.pool.group"
local guard = require "shstore.native.guard"
local is_collecting = require("shstore.native.start").is_collecting
local jobs = require "shstore.pool.jobs"
local modules = require "shstore.pool.modules"
local native = require "shstore.native.pool"
local new_storage = require("shstore.storage").new

-- The running library depends on the state of these, and of the modules below them.
local IN_USE = { shstore = true, ffi = true, jit = true }

--- The module's code, unless the caller cannot find it or its loader is more than code.
---@param name string
---@return string? bytecode
local function compile(name)
  ---@diagnostic disable-next-line: deprecated
  for _, search in ipairs(package.loaders) do
    local ok, loader = guard.try(search, name)
    if not ok then
      check.raise("cannot reload '%s': %s", name, tostring(loader))
    elseif type(loader) == "function" then
      local info = debug.getinfo(loader, "Su")
      local is_plain = info.what ~= "C" and info.nups == 0 and getfenv(loader) == _G
      return is_plain and dump(loader) or nil
    end
  end
  return nil
end

---@param ... any
---@return shstore.ModuleVersion[]
local function versions_of(...)
  local versions = {}
  for i = 1, select("#", ...) do
    local name = check.type((select(i, ...)), "a module's name", "string")
    if IN_USE[name:match "^[^.]*"] then
      check.raise("cannot reload '%s': the pool itself is using it", name)
    end
    versions[i] = { name = name, bytecode = compile(name) }
  end
  return versions
end

--- The latest version of each module, in the order in which they were loaded.
---@param earlier shstore.ModuleVersion[]
---@param later shstore.ModuleVersion[]
---@return shstore.ModuleVersion[]
local function merge(earlier, later)
  local merged, is_replaced = {}, {}
  for _, version in ipairs(later) do
    is_replaced[version.name] = true
  end
  for _, version in ipairs(earlier) do
    merged[#merged + 1] = not is_replaced[version.name] and version or nil
  end
  return table.move(later, 1, #later, #merged + 1, merged)
end

---@class shstore.Reload
---@field pool shstore.PoolState
---@field versions shstore.ModuleVersion[]
---@field gate shstore.Storage
---@field loads shstore.Group
---@field holds shstore.Group

---@param reload shstore.Reload
---@param phase integer
local function set_gate(reload, phase)
  reload.gate:atomic_store(1, phase)
  reload.gate:notify(1)
end

--- A worker that failed before it began to load is passed over if an earlier reload may be what
--- keeps it from starting, since only another reload can mend that.
---@param reload shstore.Reload
---@return boolean is_decided
---@return shstore.Future? failed
local function judge_loads(reload)
  local is_decided = true
  for id, job in ipairs(reload.loads) do
    if job.state == "pending" then
      is_decided = false
    elseif job.state ~= "done" then
      if reload.pool.reloaded[1] == nil or reload.gate:atomic_load(1 + id) == 1 then
        return true, job
      end
    end
  end
  return is_decided
end

--- Steps 2 and 3.
---@param reload shstore.Reload
---@return shstore.Future? failed
local function load_everywhere(reload)
  local pool = reload.pool
  -- A finalizer that waited for a job would wait for ever, while the workers are at the gate.
  collectgarbage "stop"
  pool.reload_count = pool.reload_count + 1
  for id = 1, pool.workers do
    groups.add(reload.loads, id, modules.try, reload.gate, id, pool.reload_count, reload.versions)
    groups.add(reload.holds, id, modules.hold, reload.gate)
  end
  set_gate(reload, modules.LOADING)
  futures.wait_until(pool, judge_loads, reload)
  local _, failed = judge_loads(reload)
  if not failed then
    local merged = merge(pool.reloaded, reload.versions)
    guard.commit_call(pool, "reloaded", function()
      return native.set_update(pool.handle, modules.update, pool.reload_count, merged)
    end)
  end
  return failed
end

---@param view shstore.PoolView
---@param versions shstore.ModuleVersion[]
local function reload_workers(view, versions)
  local own_changes = view.caller and modules.stage(versions)
  local pool, was_collecting = view.pool, is_collecting()
  local earlier = pool.reloaded
  ---@type shstore.Reload
  local reload = {
    pool = pool,
    versions = versions,
    gate = new_storage("int32", 1 + pool.workers),
    loads = groups.new { pool = pool, priority = jobs.URGENT, timeout = view.timeout },
    holds = groups.new { pool = pool, priority = jobs.URGENT, timeout = math.huge },
  }
  local failed = guard.finally(function()
    set_gate(reload, modules.OVER)
    if pool.reloaded == earlier then
      groups.withdraw(reload.loads)
      groups.withdraw(reload.holds)
    elseif own_changes then
      modules.put_in_force(own_changes)
    end
    if was_collecting then
      collectgarbage "restart"
    end
  end, load_everywhere, reload)
  groups.finish(reload.loads)
  -- These also take the failure of a worker that started with the old code meanwhile.
  groups.finish(reload.holds, true)
  reload.gate:release()
  if failed then
    futures.raise(failed)
  end
end

---@param view shstore.PoolView
---@param ... any the modules' names
return function(view, ...)
  local versions = versions_of(...)
  if view.pool.inline then
    local urgent = groups.new { pool = view.pool, priority = jobs.URGENT }
    groups.run(urgent, false, groups.add, 0, modules.replace, versions, not view.caller)
  else
    reload_workers(view, versions)
  end
end
