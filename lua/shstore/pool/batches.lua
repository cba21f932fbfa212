--- The pool's methods that run many jobs and wait for them: map, parallel_for and broadcast.
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local groups = require "shstore.pool.group"
local guard = require "shstore.native.guard"
local native = require "shstore.native.pool"
local worker = require "shstore.pool.worker"

local batches = {}

-- Several jobs for each worker even out items of unequal cost.
local JOBS_PER_WORKER = 4
local MOST_ITEMS_PER_JOB = 4096

--- Raises for the first of these values that cannot be sent, under the name that the caller knows.
---@param fn function
---@param list any[]
---@param first integer
---@param last integer
---@param ... any the extra arguments
local function blame_item(fn, list, first, last, ...)
  native.copy("fn", "argument", fn, ...)
  for i = first, last do
    native.copy(("list[%d]"):format(i), "argument", list[i])
  end
end

--- Jobs get smaller towards the end of the list, so that the workers finish together.
---@param group shstore.Group
---@param fn function
---@param list any[]
---@param ... any
local function add_item_jobs(group, fn, list, ...)
  local pool, total, first = group.pool, #list, 1
  local shares = math.max(pool.workers, 1) * JOBS_PER_WORKER
  if total > 0 then
    groups.share(group, fn, ...)
  end
  while first <= total do
    local count = math.min(math.ceil((total - first + 1) / shares), pool.most_items)
    local items = {}
    for i = 1, count do
      items[i] = list[first + i - 1]
    end
    local sent, future =
      guard.try(groups.add, group, 0, worker.run_items, fn, items, count, pool.is_scoped, ...)
    if not sent then
      blame_item(fn, list, first, first + count - 1, ...)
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
---@param ... any
---@return any[]
function batches.map(view, fn, list, ...)
  if not batches.is_list(list) then
    check.refuse(list, "list", "a table")
  end
  local results, done = {}, 0
  for _, future in ipairs(groups.run(groups.new(view, fn), false, add_item_jobs, fn, list, ...)) do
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
  local sent, problem = guard.try(groups.add, group, id, run, ...)
  if not sent then
    -- Copying raises the same error, but with the arguments numbered as the caller wrote them.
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
    local failed =
      native.parallel_for(pool.handle, n, view.priority, view.timeout, view.caller, fn, ...)
    futures.leave_callbacks(pool, due_before)
    if failed then
      futures.raise(failed)
    end
  elseif view.caller then
    fn(1, n, ...)
  else
    groups.run(groups.new(view), false, add_job_inside, 0, worker.run_for_none, fn, 1, n, ...)
  end
end

---@param group shstore.Group
---@param ... any a function and its arguments
local function add_job_for_each(group, ...)
  groups.share(group, ...)
  for id = 1, math.max(group.pool.workers, 1) do
    add_job_inside(group, id, worker.run_for_one, ...)
  end
end

---@param view shstore.PoolView
---@param fn function
---@param ... any
---@return any[]
function batches.broadcast(view, fn, ...)
  local results = {}
  for id, future in ipairs(groups.run(groups.new(view, fn), true, add_job_for_each, fn, ...)) do
    results[id] = future[1]
  end
  return results
end

--- Waits until every worker has run `init`. The first failure raises without waiting for the rest.
---@param pool shstore.PoolState
function batches.await_start(pool)
  local group = groups.new { pool = pool }
  for id = 1, pool.workers do
    groups.add(group, id)
  end
  local failed = groups.first_failure(group)
  if failed then
    futures.raise(failed)
  end
end

return batches
