--- The pool's methods that run many jobs and wait for them: map, parallel_for and broadcast.
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local guard = require "shstore.native.guard"
local jobs = require "shstore.pool.jobs"
local native = require "shstore.native.pool"
local scope = require "shstore.scope"
local serializer = require "shstore.native.serializer"
local worker = require "shstore.pool.worker"

local batches = {}

-- More jobs than workers even out items of unequal cost.
local JOBS_PER_WORKER = 4
local MOST_ITEMS_PER_JOB = 4096

---@class shstore.Group
---@field pool shstore.PoolState
---@field view shstore.PoolView
---@field prefix? userdata what all of its jobs are given, encoded once
---@field settled integer how many, from the first, have ended well
---@field [integer] shstore.Future

--- Jobs start in order, so this stops looking once it is past those that can be running.
---@param group shstore.Group
---@return shstore.Future? failed
local function find_failure(group)
  while group[group.settled + 1] and group[group.settled + 1].state == "done" do
    group.settled = group.settled + 1
  end
  local pending = 0
  for i = group.settled + 1, #group do
    local state = group[i].state
    pending = pending + (state == "pending" and 1 or 0)
    if state ~= "pending" and state ~= "done" then
      return group[i]
    elseif pending > group.pool.workers then
      break
    end
  end
  return nil
end

---@param group shstore.Group
---@return boolean
local function is_decided(group)
  return find_failure(group) ~= nil or group.settled == #group
end

--- Drops the jobs that have not started.
---@param group shstore.Group
local function withdraw(group)
  for i = #group, 1, -1 do
    native.cancel(group.pool.handle, group[i], "waiting")
  end
end

--- Returns once no job of the group is running, with the first that failed.
---@param group shstore.Group
---@param runs_all? boolean whether the other jobs still start after a failure
---@return shstore.Future?
local function finish(group, runs_all)
  futures.await(group.pool, is_decided, group)
  local failed = find_failure(group)
  if failed and not runs_all then
    withdraw(group)
  end
  for i = group.settled + 1, #group do
    futures.await(group.pool, futures.has_ended, group[i])
  end
  for i = group.settled + 1, #group do
    if group[i].state ~= "done" and group[i].state ~= "cancelled" then
      return group[i]
    end
  end
  return failed
end

--- A worker that cannot send a result of `map` names it by its place in the batch. This changes
--- that to its index in the list.
---@param future shstore.Future
local function name_item(future)
  if future.items and type(future[1]) == "string" then
    future[1] = future[1]:gsub("(cannot send: )result 1%[(%d+)%]", function(opening, place)
      return ("%sresults[%d]"):format(opening, future.index + place - 1)
    end, 1)
  end
end

--- Encodes the values once, as a prefix for all the jobs that are then added to the group.
---@param group shstore.Group
---@param ... any a function and its arguments
local function share(group, ...)
  group.prefix = not group.pool.inline and serializer.prefix(...) or nil
end

--- The future joins the group first, so that no interruption leaves a job queued outside it.
---@param group shstore.Group
---@param id integer
---@param ... any
---@return shstore.Future
local function add_job(group, id, ...)
  local future = futures.new(group.pool)
  group[#group + 1] = future
  return jobs.queue(group.view, future, id, group.prefix, ...)
end

---@param group shstore.Group
---@param runs_all boolean
---@param add_jobs fun(group: shstore.Group, ...)
---@param ... any
local function add_and_finish(group, runs_all, add_jobs, ...)
  local added, problem = guard.try(add_jobs, group, ...)
  if not added then
    if group[1] and group[#group].job == false then
      group[#group] = nil
    end
    withdraw(group)
    finish(group)
    error(problem, 0)
  end
  local failed = finish(group, runs_all)
  if failed then
    name_item(failed)
    futures.raise(failed)
  end
end

--- Has `add_jobs(group, ...)` submit jobs, waits for them, and raises the first failure.
---@param view shstore.PoolView
---@param runs_all boolean
---@param add_jobs fun(group: shstore.Group, ...)
---@param ... any
---@return shstore.Group
local function run_group(view, runs_all, add_jobs, ...)
  local group = { view = view, pool = view.pool, settled = 0 }
  -- Ctrl-C should not leave the rest of the jobs queued.
  guard.finally(function()
    if group.settled < #group then
      withdraw(group)
    end
    if group.prefix then
      serializer.end_prefix(group.prefix)
    end
  end, add_and_finish, group, runs_all, add_jobs, ...)
  for i = 1, #group do
    scope.adopt(group[i].members)
  end
  return group
end

--- Raises for the first of these items that cannot be sent, under its own name.
---@param fn function
---@param list any[]
---@param first integer
---@param last integer
local function blame_item(fn, list, first, last)
  native.copy("fn", "argument", fn)
  for i = first, last do
    native.copy(("list[%d]"):format(i), "argument", list[i])
  end
end

--- Jobs get smaller towards the end of the list, so that the workers finish together.
---@param group shstore.Group
---@param fn function
---@param list any[]
local function add_item_jobs(group, fn, list)
  local pool, total, first = group.pool, #list, 1
  local shares = math.max(pool.workers, 1) * JOBS_PER_WORKER
  if total > 0 then
    share(group, fn)
  end
  while first <= total do
    local count = math.min(math.ceil((total - first + 1) / shares), pool.most_items)
    local items = {}
    for i = 1, count do
      items[i] = list[first + i - 1]
    end
    local sent, future =
      guard.try(add_job, group, 0, worker.run_items, fn, items, count, pool.is_scoped)
    if not sent then
      blame_item(fn, list, first, first + count - 1)
      error(future, 0)
    end
    future.index, future.items = first, count
    first = first + count
  end
end

--- How many items one job of `map` may take. `max_jobs` counts each call of a user's function.
---@param options shstore.PoolOptions
---@return integer
function batches.most_items(options)
  return options.max_jobs and 1 or MOST_ITEMS_PER_JOB
end

---@param value any
---@return boolean
function batches.is_list(value)
  return type(value) == "table"
    or type(value) == "userdata" and rawget(debug.getmetatable(value) or {}, "__len") ~= nil
end

---@param view shstore.PoolView
---@param fn function
---@param list any[]
---@return any[]
function batches.map(view, fn, list)
  if not batches.is_list(list) then
    check.refuse(list, "list", "a table")
  end
  local results, done = {}, 0
  for _, future in ipairs(run_group(view, false, add_item_jobs, fn, list)) do
    table.move(future[1], 1, future.items, done + 1, results)
    done = done + future.items
  end
  return results
end

--- Queues `run(...)`, which sends back only the results that are wanted.
---@param group shstore.Group
---@param id integer
---@param run function
---@param ... any a function and its arguments
local function add_job_inside(group, id, run, ...)
  local sent, problem = guard.try(add_job, group, id, run, ...)
  if not sent then
    -- This raises with the caller's own numbers for the arguments.
    native.copy("fn", "argument", ...)
    error(problem, 0)
  end
end

---@param view shstore.PoolView
---@param n integer at least 1
---@param fn function
---@param ... any
function batches.parallel_for(view, n, fn, ...)
  local pool = view.pool
  if pool.workers > 0 then
    local due_before = #pool.due
    local failed = native.parallel_for(pool.handle, n, view.timeout, view.caller, fn, ...)
    futures.leave_callbacks(pool, due_before)
    if failed then
      futures.raise(failed)
    end
  elseif view.caller then
    fn(1, n, ...)
  else
    run_group(view, false, add_job_inside, 0, worker.run_for_none, fn, 1, n, ...)
  end
end

---@param group shstore.Group
---@param ... any a function and its arguments
local function add_job_for_each(group, ...)
  share(group, ...)
  for id = 1, math.max(group.pool.workers, 1) do
    add_job_inside(group, id, worker.run_for_one, ...)
  end
end

---@param view shstore.PoolView
---@param ... any a function and its arguments
---@return any[]
function batches.broadcast(view, ...)
  local results = {}
  for id, future in ipairs(run_group(view, true, add_job_for_each, ...)) do
    results[id] = future[1]
  end
  return results
end

--- Waits until every worker has run `init`. The first failure raises without waiting for the rest.
---@param pool shstore.PoolState
function batches.await_start(pool)
  local group = { view = { pool = pool }, pool = pool, settled = 0 }
  for id = 1, pool.workers do
    add_job(group, id)
  end
  futures.await(pool, is_decided, group)
  local failed = find_failure(group)
  if failed then
    futures.raise(failed)
  end
end

return batches
