--- The pool's methods that run many jobs: map, imap, parallel_for and broadcast.
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local native = require "shstore.native.pool"
local worker = require "shstore.pool.worker"

local batches = {}

-- More jobs than workers even out items of unequal cost.
local JOBS_PER_WORKER = 4
local MOST_ITEMS_PER_JOB = 4096

---@class shstore.Group
---@field pool shstore.PoolState
---@field settled integer how many, from the first, have ended well
---@field [integer] shstore.Future

--- Only jobs near the front can have ended, so this looks no further than past the running ones.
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
    native.withdraw(group.pool.handle, group[i])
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

--- A worker that cannot send a result of `map` knows only its place in the batch.
---@param future shstore.Future
local function name_item(future)
  if future.items and type(future[1]) == "string" then
    future[1] = future[1]:gsub("(cannot send: )result 1%[(%d+)%]", function(opening, place)
      return ("%sresults[%d]"):format(opening, future.index + place - 1)
    end, 1)
  end
end

--- Has `add_jobs(group, ...)` submit jobs, waits for them, and raises the first failure.
---@param pool shstore.PoolState
---@param runs_all boolean
---@param add_jobs fun(group: shstore.Group, ...)
---@param ... any
---@return shstore.Group
local function run_group(pool, runs_all, add_jobs, ...)
  local group = { pool = pool, settled = 0 }
  local added, problem = pcall(add_jobs, group, ...)
  if not added then
    withdraw(group)
    finish(group)
    error(problem, 0)
  end
  -- Ctrl-C should not leave the rest of the jobs queued.
  local finished, failed = pcall(finish, group, runs_all)
  if not finished then
    withdraw(group)
    error(failed, 0)
  elseif failed then
    name_item(failed)
    futures.raise(failed)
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
  while first <= total do
    local count = math.min(math.ceil((total - first + 1) / shares), pool.most_items)
    local items = {}
    for i = 1, count do
      items[i] = list[first + i - 1]
    end
    local sent, future = pcall(pool.enqueue_part, pool, 0, worker.run_items, fn, items, count)
    if not sent then
      blame_item(fn, list, first, first + count - 1)
      error(future, 0)
    end
    future.index, future.items = first, count
    group[#group + 1] = future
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

---@param pool shstore.PoolState
---@param fn function
---@param list any[]
---@return any[]
function batches.map(pool, fn, list)
  if not batches.is_list(list) then
    check.refuse(list, "list", "a table")
  end
  local results, done = {}, 0
  for _, future in ipairs(run_group(pool, false, add_item_jobs, fn, list)) do
    table.move(future[1], 1, future.items, done + 1, results)
    done = done + future.items
  end
  return results
end

--- Queues `fn(...)` inside `run`, which sends back only the results that are wanted.
---@param pool shstore.PoolState
---@param id integer
---@param run function
---@param ... any a function and its arguments
---@return shstore.Future
local function enqueue_inside(pool, id, run, ...)
  local sent, future = pcall(pool.enqueue_part, pool, id, run, ...)
  if not sent then
    -- This raises with the caller's own numbers for the arguments.
    native.copy("fn", "argument", ...)
    error(future, 0)
  end
  return future
end

---@param group shstore.Group
---@param n integer
---@param fn function
---@param ... any
local function add_range_jobs(group, n, fn, ...)
  local ranges = math.min(n, math.max(group.pool.workers * JOBS_PER_WORKER, 1))
  local size, longer, last = math.floor(n / ranges), n % ranges, 0
  for i = 1, ranges do
    local first = last + 1
    last = last + size + (i <= longer and 1 or 0)
    group[i] = enqueue_inside(group.pool, 0, worker.run_for_none, fn, first, last, ...)
  end
end

---@param pool shstore.PoolState
---@param n integer
---@param fn function
---@param ... any
function batches.parallel_for(pool, n, fn, ...)
  run_group(pool, false, add_range_jobs, n, fn, ...)
end

---@param group shstore.Group
---@param ... any a function and its arguments
local function add_job_for_each(group, ...)
  for id = 1, math.max(group.pool.workers, 1) do
    group[id] = enqueue_inside(group.pool, id, worker.run_for_one, ...)
  end
end

---@param pool shstore.PoolState
---@param ... any a function and its arguments
---@return any[]
function batches.broadcast(pool, ...)
  local results = {}
  for id, future in ipairs(run_group(pool, true, add_job_for_each, ...)) do
    results[id] = future[1]
  end
  return results
end

--- Waits until every worker has run `init`. The first failure raises without waiting for the rest.
---@param pool shstore.PoolState
function batches.await_start(pool)
  local group = { pool = pool, settled = 0 }
  for id = 1, pool.workers do
    group[id] = pool:enqueue_part(id)
  end
  futures.await(pool, is_decided, group)
  local failed = find_failure(group)
  if failed then
    futures.raise(failed)
  end
end

return batches
