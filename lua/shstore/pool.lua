--- A pool of worker processes.
local batches = require "shstore.pool.batches"
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local imap = require "shstore.pool.imap"
local inline = require "shstore.pool.inline"
local native = require "shstore.native.pool"
local start = require "shstore.pool.start"
local worker = require "shstore.pool.worker"

---@class shstore.PoolState
---@field handle userdata collecting it kills the workers
---@field workers integer
---@field due (shstore.Future|false)[] settled futures whose callbacks have yet to run
---@field next_due integer
---@field is_calling_back boolean a callback has begun and not returned
---@field unreported integer jobs that ended outside `poll`, for it to count
---@field most_items integer
---@field is_closed boolean
---@field spare? shstore.Future for `call`, which seldom needs one
---@field inline? shstore.Inline
local State = {}
State.__index = State

--- Queues a function and its arguments for worker `id`, or for any if that is 0.
---@param id integer
---@param ... any
---@return shstore.Future
function State:enqueue(id, ...)
  if self.is_closed then
    check.raise "the pool is closed"
  end
  local future = futures.new(self)
  if self.inline then
    inline.run(future, ...)
    futures.leave_for_poll(self, 1)
  else
    native.submit(self.handle, future, id, ...)
  end
  return future
end

--- The same for a part of `map` or its like, which `poll` does not count.
---@param id integer
---@param ... any
---@return shstore.Future
function State:enqueue_part(id, ...)
  if not self.inline or self.is_closed then
    return self:enqueue(id, ...)
  end
  local future = futures.new(self)
  inline.run(future, ...)
  return future
end

--- A userdata, so that it has a length. Its state is reached through its metatable.
---@class shstore.Pool
---@operator len: integer
local Pool = {}

---@param pool any
---@return shstore.PoolState
local function state_of(pool)
  local metatable = getmetatable(pool)
  local state = type(metatable) == "table" and rawget(metatable, "pool")
  if not state then
    check.refuse(pool, "self", "a pool (call its methods with a colon)")
  end
  return state
end

---@param pool any
---@param fn any
---@return shstore.PoolState
local function open_state_of(pool, fn)
  local state = state_of(pool)
  if type(fn) ~= "function" then
    check.refuse(fn, "fn", "a function")
  elseif state.is_closed then
    check.raise "the pool is closed"
  end
  return state
end

--- Queues `fn(...)` for the first free worker. It never blocks.
---@param fn function
---@param ... any
---@return shstore.Future
function Pool:submit(fn, ...)
  return (open_state_of(self, fn):enqueue(0, fn, ...))
end

--- Queues `fn(...)` for one worker.
---@param id integer
---@param fn function
---@param ... any
---@return shstore.Future
function Pool:submit_to(id, fn, ...)
  check.integer(id, "id", 1, math.max(state_of(self).workers, 1))
  return (open_state_of(self, fn):enqueue(id, fn, ...))
end

---@param state shstore.PoolState
---@param future shstore.Future
---@param returned boolean?
---@param ... any
---@return any ...
local function end_call(state, future, returned, ...)
  if returned then
    state.spare = future
    return ...
  end
  return future:get()
end

--- Runs `fn(...)` in a worker, and gives its results or raises its error.
---@param fn function
---@param ... any
---@return any ...
function Pool:call(fn, ...)
  local state = open_state_of(self, fn)
  if state.inline or state.due[1] ~= nil then
    return state:enqueue(0, fn, ...):get()
  end
  local future = state.spare or futures.new(state)
  state.spare = nil
  return end_call(state, future, native.call(state.handle, future, fn, ...))
end

--- `fn(item)` for each item, in order. Items travel in batches.
---@param fn fun(item: any): any
---@param list any[]
---@return any[]
function Pool:map(fn, list)
  return (batches.map(open_state_of(self, fn), fn, list))
end

--- An iterator over `index, fn(item)` that draws only `prefetch` items ahead.
---@param fn fun(item: any): any
---@param list_or_iterator any[]|fun(): any
---@param options? { ordered?: boolean, prefetch?: integer }
---@return fun(): integer?, any
function Pool:imap(fn, list_or_iterator, options)
  return (imap(open_state_of(self, fn), fn, list_or_iterator, options))
end

--- Calls `fn(first, last, ...)` on ranges that cover 1..n, and waits for them all.
---@param n integer
---@param fn fun(first: integer, last: integer, ...)
---@param ... any
---@return shstore.Pool
function Pool:parallel_for(n, fn, ...)
  check.integer(n, "n", 0)
  batches.parallel_for(open_state_of(self, fn), n, fn, ...)
  return self
end

--- Runs `fn(...)` once in every worker, and gives the first result of each, by id.
---@param fn function
---@param ... any
---@return any[]
function Pool:broadcast(fn, ...)
  return (batches.broadcast(open_state_of(self, fn), fn, ...))
end

---@param _ any
---@param collected integer
---@return boolean
local function has_collected(_, collected)
  return collected > 0
end

--- Collects finished jobs, runs their callbacks, and returns how many there were.
---@param timeout? number how long to wait for the first; the default is 0
---@return integer
function Pool:poll(timeout)
  if timeout == nil then
    return (futures.collect(state_of(self)))
  end
  return (futures.collect_until(state_of(self), timeout, has_collected, nil))
end

--- A descriptor that is readable while `poll` has work. It is the pool's, until that is closed.
---@return integer
function Pool:fd()
  local state = state_of(self)
  local fd = native.descriptor(state.handle)
  futures.leave_for_poll(state, 0)
  return fd
end

--- The workers' process ids, by worker id. One that is being replaced has none.
---@return table<integer, integer>
function Pool:pids()
  local state, pids = state_of(self), {}
  for id = 1, state.workers do
    local pid = native.pid(state.handle, id)
    pids[id] = pid ~= 0 and pid or nil
  end
  return pids
end

---@return boolean
local function never()
  return false
end

--- Finishes every job and callback, and stops the workers. Repeatable.
---@return shstore.Pool
function Pool:close()
  local state = state_of(self)
  futures.collect_until(state, nil, never, nil)
  state.is_closed = true
  native.stop(state.handle, false)
  return self
end

---@param state shstore.PoolState
local function kill(state)
  native.stop(state.handle, true)
  state.is_closed = true
  state.unreported = state.unreported + native.collect(state.handle)
end

--- Stops the workers now. Jobs that had not finished are cancelled. Repeatable.
---@return shstore.Pool
function Pool:kill()
  kill(state_of(self))
  return self
end

---@param state shstore.PoolState
---@return shstore.Pool
local function wrap(state)
  local pool = newproxy(true)
  local metatable = getmetatable(pool)
  metatable.__index, metatable.pool = Pool, state
  function metatable.__len()
    return state.workers
  end
  function metatable.__tostring()
    return ("shstore pool (%d workers%s)"):format(
      state.workers,
      state.is_closed and ", closed" or ""
    )
  end
  return pool --[[@as shstore.Pool]]
end

---@param state shstore.PoolState
---@param options shstore.PoolOptions
local function start_workers(state, options)
  if state.workers == 0 then
    inline.start(state, options)
  else
    start.supervisor(state.handle, options)
    batches.await_start(state)
  end
end

--- Starts a pool, and returns once every worker has run `init`.
---@param options? shstore.PoolOptions
---@return shstore.Pool
local function new_pool(options)
  options = start.check_options(options)
  if options.workers > 0 and options.start == "fork" then
    start.finalize_garbage()
  end
  local due = {}
  local state = setmetatable({
    handle = start.create(options, { due = due }),
    workers = options.workers,
    due = due,
    next_due = 1,
    is_calling_back = false,
    unreported = 0,
    most_items = batches.most_items(options),
    is_closed = false,
  }, State)
  local started, problem = pcall(start_workers, state, options)
  if not started then
    kill(state)
    error(problem, 0)
  end
  return wrap(state)
end

return {
  pool = new_pool,

  --- In a worker, a table with its `id` and `restarts`, where jobs may keep state. Elsewhere nil.
  ---@return shstore.Worker?
  worker = function()
    return worker.current
  end,
}
