--- Futures, and the collecting of results and running of callbacks that they and their pool share.
local check = require "shstore.check"
local native = require "shstore.native.pool"

---@alias shstore.Status "pending"|"done"|"error"|"died"|"timeout"|"cancelled"

--- The binding settles a future: it sets `state` and `count`, and puts the values at 1..count.
---@class shstore.Future
---@field pool shstore.PoolState
---@field state shstore.Status
---@field job? lightuserdata|false
---@field count integer
---@field worker? integer the worker that failed it, or 0 for none
---@field callbacks? function[]
---@field items? integer for `map`, how many it stands for
---@field index? integer for `map` and `imap`, the first item that it stands for
local Future = {}
Future.__index = Future

local futures = {}

---@param pool shstore.PoolState
---@return shstore.Future
function futures.new(pool)
  return setmetatable({ nil, pool = pool, state = "pending", job = false, count = 0 }, Future)
end

--- Runs the callbacks of settled futures. Each leaves its list first, so that one which raises,
--- yields or waits on the pool is not run again.
---@param pool shstore.PoolState
local function run_callbacks(pool)
  local due = pool.due
  if due[1] == nil then
    return
  end
  -- If a callback raises, the descriptor goes on saying that there is work.
  native.ring(pool.handle)
  while due[pool.next_due] ~= nil do
    local future = due[pool.next_due]
    local callback = future and table.remove(future.callbacks, 1)
    if callback then
      pool.is_calling_back = true
      callback(future)
      pool.is_calling_back = false
    else
      due[pool.next_due] = false
      pool.next_due = pool.next_due + 1
    end
  end
  -- In this order, Ctrl-C leaves only entries that are passed over.
  pool.next_due = 1
  for i = #due, 1, -1 do
    due[i] = nil
  end
  native.hush(pool.handle)
end

--- Notes that jobs have ended outside `poll`, which is to count them and run their callbacks.
---@param pool shstore.PoolState
---@param count integer
function futures.leave_for_poll(pool, count)
  pool.unreported = pool.unreported + count
  if pool.unreported > 0 or pool.due[1] ~= nil then
    native.ring(pool.handle)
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

--- The same with no timeout, for methods that must not run callbacks. Those are left for `poll`.
---@generic T
---@param pool shstore.PoolState
---@param is_over fun(subject: T): boolean
---@param subject T
function futures.await(pool, is_over, subject)
  while not is_over(subject) and native.outstanding(pool.handle) > 0 do
    native.wait(pool.handle, math.huge)
    local due_before = #pool.due
    native.collect(pool.handle)
    futures.leave_for_poll(pool, math.max(#pool.due - due_before, 0))
  end
end

-- Ctrl-C raises through a hook, which compiled code never calls.
jit.off(futures.collect_until)
jit.off(futures.await)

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
  -- A callback that reads a result must not run the next one: they would nest, in reverse order.
  if self.state == "pending" or (pool.due[1] ~= nil and not pool.is_calling_back) then
    futures.collect_until(pool, timeout, has_ended, self)
  else
    check.seconds(timeout, "timeout")
  end
  return self.state ~= "pending"
end

--- What `get` raises for a future that ended without results.
---@param future shstore.Future
---@return any
function futures.failure(future)
  local problem = future[1]
  if type(problem) == "table" or (future.worker or 0) == 0 then
    return problem
  end
  return ("worker %d%s %s"):format(future.worker, future.state == "error" and ":" or "", problem)
end

---@param future shstore.Future
function futures.raise(future)
  local problem = futures.failure(future)
  if type(problem) == "table" then
    error(problem)
  end
  check.raise("%s", problem)
end

--- Waits, and gives the job's results or raises its error.
---@return any ...
function Future:get()
  Future.wait(self)
  if self.state ~= "done" then
    futures.raise(self)
  elseif self.count == 1 then
    return self[1]
  end
  return unpack(self, 1, self.count)
end

---@return shstore.Status
function Future:status()
  check_future(self)
  if self.state == "pending" then
    futures.leave_for_poll(self.pool, native.collect(self.pool.handle))
  end
  return self.state
end

--- Drops a waiting job, or the result of a running one. Returns whether it was still pending.
---@param options? { kill?: boolean } `kill` also ends a running job, with its worker
---@return boolean
function Future:cancel(options)
  local kills = check.optional(check.options(options, { "kill" }).kill, "kill", "boolean", false)
  if Future.status(self) ~= "pending" then
    return false
  end
  local was_pending = native.cancel(self.pool.handle, self, kills)
  futures.leave_for_poll(self.pool, self.callbacks and 1 or 0)
  return was_pending
end

--- Has `fn(future)` run once the job has ended, inside `poll`, `wait`, `get` or `close`.
---@param fn fun(future: shstore.Future)
---@return shstore.Future
function Future:on_done(fn)
  check_future(self)
  check.type(fn, "fn", "function")
  self.callbacks = self.callbacks or {}
  table.insert(self.callbacks, fn)
  if self.state ~= "pending" then
    table.insert(self.pool.due, self)
    futures.leave_for_poll(self.pool, 0)
  end
  return self
end

---@return string
function Future:__tostring()
  return "shstore future (" .. self.state .. ")"
end

return futures
