--- Groups: the jobs that one call of a pool's method queues and waits for.
local futures = require "shstore.pool.future"
local guard = require "shstore.native.guard"
local jobs = require "shstore.pool.jobs"
local native = require "shstore.native.pool"
local scope = require "shstore.scope"
local serializer = require "shstore.native.serializer"

local groups = {}

---@class shstore.Group
---@field pool shstore.PoolState
---@field view shstore.PoolView
---@field fn? function the program's function that its jobs run
---@field prefix? userdata the values that all of its jobs are given, encoded once
---@field settled integer how many jobs, from the first, are done
---@field [integer] shstore.Future

---@param view shstore.PoolView
---@param fn? function
---@return shstore.Group
function groups.new(view, fn)
  return { view = view, pool = view.pool, fn = fn, settled = 0 }
end

--- Encodes the values once, as a prefix for all the jobs that are then added to the group.
---@param group shstore.Group
---@param ... any a function and its arguments
function groups.share(group, ...)
  group.prefix = not group.pool.inline and serializer.prefix(...) or nil
end

--- The future joins the group first, so that no interruption leaves a job queued outside it.
---@param group shstore.Group
---@param id integer a worker, or 0 for any
---@param ... any a function and its arguments
---@return shstore.Future
function groups.add(group, id, ...)
  local future = futures.new(group.pool, group.fn)
  group[#group + 1] = future
  return jobs.queue(group.view, future, id, group.prefix, ...)
end

--- Drops the jobs that have not started.
---@param group shstore.Group
function groups.withdraw(group)
  for i = #group, 1, -1 do
    native.cancel(group.pool.handle, group[i], "waiting")
  end
end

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

--- Waits until every job is done or one has failed, and gives that one.
---@param group shstore.Group
---@return shstore.Future?
function groups.first_failure(group)
  futures.wait_until(group.pool, is_decided, group)
  return (find_failure(group))
end

--- Returns once no job of the group is running, with the first that failed.
---@param group shstore.Group
---@param runs_all? boolean whether the other jobs still start after a failure
---@return shstore.Future?
function groups.finish(group, runs_all)
  local failed = groups.first_failure(group)
  if failed and not runs_all then
    groups.withdraw(group)
  end
  for i = group.settled + 1, #group do
    futures.wait_until(group.pool, futures.has_ended, group[i])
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
    groups.withdraw(group)
    groups.finish(group)
    error(problem, 0)
  end
  local failed = groups.finish(group, runs_all)
  if failed then
    name_item(failed)
    futures.raise(failed)
  end
end

--- Has `add_jobs(group, ...)` submit jobs, waits for them, and raises the first failure.
---@param group shstore.Group a new one
---@param runs_all boolean
---@param add_jobs fun(group: shstore.Group, ...)
---@param ... any
---@return shstore.Group
function groups.run(group, runs_all, add_jobs, ...)
  -- Ctrl-C should not leave the rest of the jobs queued.
  guard.finally(function()
    if group.settled < #group then
      groups.withdraw(group)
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

return groups
