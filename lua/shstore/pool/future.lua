--- Futures, and the collecting of results and running of callbacks that they and their pool share.
local caller = require("shstore.native.storage").caller
local check = require "shstore.check"
local guard = require "shstore.native.guard"
local native = require "shstore.native.pool"
local scope = require "shstore.scope"

---@alias shstore.Status "pending"|"done"|"error"|"died"|"timeout"|"cancelled"

-- While a future is pending, index 1 has its job's function, for error messages. The binding
-- settles it by putting the values at 1..count, and then setting `state`.

--- A job's outcome, which may be yet to come.
---@class shstore.Future
---@field pool shstore.PoolState
---@field state shstore.Status
---@field job? lightuserdata|false false before it is queued, and nil once it has ended
---@field count integer
---@field members? shstore.Members the storages among the values, until they are handed out
---@field worker? integer the worker that failed it, or 0 for none
---@field defined_at? string the file and line of the job's function, after a death or a timeout
---@field callbacks? { called: integer, [integer]: function|thread } a thread is one in `await`
---@field items? integer for `map`, how many it stands for
---@field index? integer for `map` and `imap`, the first item that it stands for
---@field item? any for `imap`, until it is queued
---@field [integer] any
local Future = {}
Future.__index = Future

local futures = {}

---@param pool shstore.PoolState
---@param fn? function the program's function that the job runs
---@return shstore.Future
function futures.new(pool, fn)
  return setmetatable({ fn, pool = pool, state = "pending", job = false, count = 0 }, Future)
end

---@param value any
---@return boolean
function futures.is_future(value)
  return getmetatable(value) == Future
end

local function do_nothing() end

-- A resumed coroutine that waits on the pool resumes the next. Each level takes C stack, and LuaJIT
-- does not check for its overflow.
local MOST_NESTED_COROUTINES = 200

--- Forgets the coroutines that have since yielded or ended, and counts the rest.
---@param resumed thread[]
---@return integer
local function count_nested(resumed)
  for i = #resumed, 1, -1 do
    local status = coroutine.status(resumed[i])
    if status == "running" or status == "normal" then
      return i
    end
    resumed[i] = nil
  end
  return 0
end

--- Resumes a coroutine that is in `await`, and passes on its error.
---@param resumed thread[]
---@param thread thread
---@return boolean has_run false if it is left to an outer call
local function resume(resumed, thread)
  local depth = count_nested(resumed)
  if depth == MOST_NESTED_COROUTINES then
    return false
  end
  resumed[depth + 1] = thread
  local ok, problem = coroutine.resume(thread)
  count_nested(resumed)
  if not ok then
    error(type(problem) == "string" and debug.traceback(thread, problem) or problem, 0)
  end
  return true
end

--- A function is counted as called first, so that one which raises, yields or waits on the pool is
--- not run again. A coroutine removes itself once it runs, so that no interruption can strand it.
---@param future shstore.Future
---@param callbacks table
---@return boolean has_run false for a coroutine that cannot be resumed yet
local function run_next_callback(future, callbacks)
  local place = callbacks.called + 1
  local callback = callbacks[place]
  if type(callback) == "function" then
    guard.commit(callbacks, "called", place, callback)(future)
  elseif coroutine.status(callback) == "suspended" then
    return (resume(future.pool.resumed, callback))
  elseif coroutine.status(callback) == "dead" then
    callbacks.called = place
  else
    return false
  end
  return true
end

--- Runs the callbacks of settled futures.
---@param pool shstore.PoolState
local function run_callbacks(pool)
  local due = pool.due
  if due[1] == nil then
    return
  end
  while due[pool.next_due] ~= nil do
    local place = pool.next_due
    local future = due[place]
    local callbacks = future and future.callbacks
    if future and callbacks and callbacks[callbacks.called + 1] then
      pool.is_calling_back = true
      local has_run = run_next_callback(future, callbacks)
      pool.is_calling_back = false
      if not has_run then
        return
      end
    else
      due[place] = false
      pool.next_due = place + 1
    end
  end
  -- The index is reset before the list is emptied. An interruption in between leaves only false
  -- entries, which the next run skips.
  pool.next_due = 1
  while due[#due] == false do
    due[#due] = nil
  end
  if due[1] == nil then
    native.clear_readable(pool.handle)
  end
end

--- Notes that jobs have ended outside `poll`, which is to count them and run their callbacks.
---@param pool shstore.PoolState
---@param count integer
function futures.leave_for_poll(pool, count)
  pool.unreported = pool.unreported + count
  if pool.unreported > 0 or pool.due[1] ~= nil then
    native.set_readable(pool.handle)
  end
end

--- Collects finished jobs and runs callbacks. Returns how many jobs that was.
---@param pool shstore.PoolState
---@return integer
function futures.collect(pool)
  local count = native.collect(pool.handle) + pool.unreported
  pool.unreported = 0
  run_callbacks(pool)
  return count
end

--- Collects until `is_over(subject)`, the timeout, or the last job. Returns how many it collected.
---@generic T
---@param pool shstore.PoolState
---@param timeout number?
---@param is_over fun(subject: T, collected: integer): boolean
---@param subject T
---@return integer
function futures.collect_until(pool, timeout, is_over, subject)
  local deadline = native.deadline(timeout)
  local count = futures.collect(pool)
  local has_time = deadline > 0
  while has_time and not is_over(subject, count) and native.outstanding(pool.handle) > 0 do
    has_time = native.wait(pool.handle, deadline)
    count = count + futures.collect(pool)
  end
  return count
end

--- For a method such as `map`, which collects results but runs no callbacks: has `poll` count the
--- jobs whose callbacks it left.
---@param pool shstore.PoolState
---@param due_before integer the length of `pool.due` before it did
function futures.leave_callbacks(pool, due_before)
  futures.leave_for_poll(pool, math.max(#pool.due - due_before, 0))
end

--- As `collect_until`, but it has no timeout and runs no callbacks.
---@generic T
---@param pool shstore.PoolState
---@param is_over fun(subject: T): boolean
---@param subject T
function futures.wait_until(pool, is_over, subject)
  while not is_over(subject) and native.outstanding(pool.handle) > 0 do
    native.wait(pool.handle, math.huge)
    local due_before = #pool.due
    native.collect(pool.handle)
    futures.leave_callbacks(pool, due_before)
  end
end

-- Ctrl-C raises through a hook, which compiled code never calls.
jit.off(futures.collect_until)
jit.off(futures.wait_until)

--- Whether no worker has taken the job yet.
---@param future shstore.Future
---@return boolean
function futures.is_waiting(future)
  return future.state == "pending" and native.is_waiting(future.pool.handle, future)
end

---@param future any
local function check_future(future)
  if getmetatable(future) ~= Future then
    check.refuse(future, "self", "a future (call its methods with a colon)")
  end
end

---@param future shstore.Future
---@return boolean
local function has_ended(future)
  return future.state ~= "pending"
end
futures.has_ended = has_ended

--- Waits for the job to end, however it does. Returns whether it has.
---@param timeout? number
---@return boolean
function Future:wait(timeout)
  check_future(self)
  local pool = self.pool
  -- Inside a callback, reading a finished future runs no other callback. They would nest, and so
  -- finish in reverse order.
  if self.state == "pending" or (pool.due[1] ~= nil and not pool.is_calling_back) then
    futures.collect_until(pool, timeout, has_ended, self)
  else
    check.seconds(timeout, "timeout")
  end
  return self.state ~= "pending"
end

--- Why a future has no results: a table from its job, or text.
---@param future shstore.Future
---@return any
function futures.failure(future)
  local problem = future[1]
  if future.state == "pending" then
    return "the job's result is being decoded by the code that this call has interrupted"
  elseif future.defined_at then
    problem = ("%s; the job's function is defined at %s"):format(problem, future.defined_at)
  end
  if type(problem) == "table" or (future.worker or 0) == 0 then
    return problem
  end
  return ("worker %d%s %s"):format(future.worker, future.state == "error" and ":" or "", problem)
end

--- The error to raise for a future that has no results. Its storages join the running scope.
---@param future shstore.Future
---@return any
function futures.error_for(future)
  scope.adopt(future.members)
  local problem = futures.failure(future)
  return type(problem) == "table" and problem or caller() .. problem
end

---@param future shstore.Future
function futures.raise(future)
  error(futures.error_for(future), 0)
end

---@param future shstore.Future
---@return any ...
local function results_of(future)
  if future.state ~= "done" then
    futures.raise(future)
  end
  scope.adopt(future.members)
  if future.count == 1 then
    return future[1]
  end
  return unpack(future, 1, future.count)
end

--- Waits, and gives the job's results or raises its error.
---@param timeout? number seconds after which to raise if the job is still pending; the job goes on
---@return any ...
function Future:get(timeout)
  if not Future.wait(self, timeout) and timeout then
    local fn = type(self[1]) == "function" and debug.getinfo(self[1], "S")
    local place = fn and fn.what ~= "C" and ("%s:%d"):format(fn.short_src, fn.linedefined)
    local ending = place and "; the job's function is defined at " .. place or ""
    check.raise("timed out: the job is still pending after %g s%s", timeout, ending)
  end
  return results_of(self)
end

--- Yields until the job has ended. The program may resume the coroutine earlier, too.
---@param future shstore.Future
---@param thread thread
local function yield_until_ended(future, thread)
  native.add_callback(future.pool.handle, future, thread)
  repeat
    coroutine.yield()
  until Future.status(future) ~= "pending"
end

--- Keeps the pool from resuming a coroutine that has left `await`. Repeatable.
---@param callbacks table
---@param thread thread
local function withdraw_waiter(callbacks, thread)
  for i = #callbacks, 1, -1 do
    if callbacks[i] == thread then
      callbacks[i] = do_nothing
      return
    end
  end
end

--- As `get`. In a coroutine it yields instead of blocking, and the pool's `poll` resumes it.
---@return any ...
function Future:await()
  check_future(self)
  ---@diagnostic disable-next-line: deprecated
  if not coroutine.isyieldable() then
    return Future.get(self)
  elseif self.state == "pending" then
    local thread, callbacks = coroutine.running(), self.callbacks or { called = 0 }
    self.callbacks = callbacks
    local ok, problem = xpcall(function()
      yield_until_ended(self, thread)
      withdraw_waiter(callbacks, thread)
    end, guard.note)
    if not ok then
      withdraw_waiter(callbacks, thread)
      guard.rethrow(problem)
    end
  end
  return results_of(self)
end

--- How the job has ended, or "pending". It neither waits nor runs callbacks.
---@return shstore.Status
function Future:status()
  check_future(self)
  if self.state == "pending" then
    futures.leave_for_poll(self.pool, native.collect(self.pool.handle))
  end
  return self.state
end

---@class shstore.CancelOptions
---@field kill? boolean also ends a running job, with its worker

--- Drops a waiting job, or the result of a running one. Returns whether it was still pending.
---@param options? shstore.CancelOptions
---@return boolean
function Future:cancel(options)
  local kills = check.optional(check.options(options, { "kill" }).kill, "kill", "boolean", false)
  if Future.status(self) ~= "pending" then
    return false
  end
  local was_pending = native.cancel(self.pool.handle, self, kills and "kill" or "any") or false
  futures.leave_for_poll(self.pool, was_pending and self.callbacks and 1 or 0)
  return was_pending
end

--- Has `fn(future)` run once the job has ended, inside `poll`, `wait`, `get` or `close`.
---@param fn fun(future: shstore.Future)
---@return shstore.Future
function Future:on_done(fn)
  check_future(self)
  check.type(fn, "fn", "function")
  self.callbacks = self.callbacks or { called = 0 }
  return native.add_callback(self.pool.handle, self, fn)
end

---@return string
function Future:__tostring()
  return "shstore future (" .. self.state .. ")"
end

return futures
