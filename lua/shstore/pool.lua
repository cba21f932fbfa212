--- A pool of worker processes.
local batches = require "shstore.pool.batches"
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local guard = require "shstore.native.guard"
local imap = require "shstore.pool.imap"
local inline = require "shstore.pool.inline"
local is_cancelled = require("shstore.native.worker").is_cancelled
local jobs = require "shstore.pool.jobs"
local native = require "shstore.native.pool"
local reload = require "shstore.pool.reload"
local start = require "shstore.pool.start"
local worker = require "shstore.pool.worker"

---@class shstore.PoolState
---@field handle userdata collecting it kills the workers
---@field workers integer
---@field due (shstore.Future|false)[] settled futures whose callbacks have yet to run
---@field next_due integer
---@field is_calling_back boolean a callback has begun and not returned
---@field resumed thread[] the coroutines that it is inside the resuming of, outermost first
---@field unreported integer jobs that ended outside `poll`, for it to count
---@field most_items integer
---@field has_started boolean
---@field is_closed boolean
---@field is_scoped boolean
---@field spare? shstore.Future for `call`, which seldom needs one
---@field inline? shstore.Inline
---@field reload_count integer failed ones included
---@field reloaded shstore.ModuleVersion[] what a replacement has to load

--- A pool under some options. It is the metatable of the userdata that the program has.
---@class shstore.PoolView
---@field pool shstore.PoolState
---@field priority? integer from `jobs.PRIORITIES`; the default is normal
---@field timeout? number stands in for `job_timeout`
---@field caller? boolean whether the caller runs ranges of `parallel_for` too

--- A userdata, so that it has a length.
---@class shstore.Pool
---@operator len: integer
local Pool = {}

---@param pool any
---@return shstore.PoolView
local function view_of(pool)
  local view = getmetatable(pool)
  if not (type(view) == "table" and rawget(view, "pool")) then
    check.refuse(pool, "self", "a pool (call its methods with a colon)")
  end
  return view
end

---@param pool any
---@return shstore.PoolState
local function state_of(pool)
  return view_of(pool).pool
end

---@param pool any
---@param fn any
---@return shstore.PoolView
local function open_view_of(pool, fn)
  local view = view_of(pool)
  if type(fn) ~= "function" then
    check.refuse(fn, "fn", "a function")
  elseif view.pool.is_closed then
    check.raise "the pool is closed"
  end
  return view
end

---@param view shstore.PoolView
---@param id integer
---@param fn function
---@param ... any
---@return shstore.Future
local function submit(view, id, fn, ...)
  local state = view.pool
  if not state.inline then
    return jobs.queue(view, futures.new(state, fn), id, nil, fn, ...)
  end
  local future = jobs.queue(view, futures.new(state), id, nil, fn, ...)
  futures.leave_for_poll(state, 1)
  return future
end

--- Queues `fn(...)` for the first free worker. It never blocks.
---@param fn function
---@param ... any
---@return shstore.Future
function Pool:submit(fn, ...)
  return submit(open_view_of(self, fn), 0, fn, ...)
end

--- Queues `fn(...)` for one worker.
---@param id integer
---@param fn function
---@param ... any
---@return shstore.Future
function Pool:submit_to(id, fn, ...)
  check.integer(id, "id", 1, math.max(state_of(self).workers, 1))
  return submit(open_view_of(self, fn), id, fn, ...)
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
  local view = open_view_of(self, fn)
  local state = view.pool
  if state.inline or state.due[1] ~= nil then
    return submit(view, 0, fn, ...):get()
  end
  local future = state.spare or futures.new(state)
  state.spare = nil
  return end_call(
    state,
    future,
    native.call(state.handle, future, 0, view.priority, view.timeout, nil, fn, ...)
  )
end

--- The first result of `fn(item, ...)` for each item, in order. Items travel in batches.
---@param fn fun(item: any, ...): any
---@param list any[]
---@param ... any
---@return any[]
function Pool:map(fn, list, ...)
  return (batches.map(open_view_of(self, fn), fn, list, ...))
end

---@class shstore.ImapOptions
---@field ordered? boolean false gives the results as they finish
---@field prefetch? integer how many items to draw ahead; the default is twice the workers, plus 1

--- An iterator over `index, fn(item)` that draws only `prefetch` items ahead.
---@param fn fun(item: any): any
---@param list_or_iterator any[]|fun(): any
---@param options? shstore.ImapOptions
---@return fun(): integer?, any
function Pool:imap(fn, list_or_iterator, options)
  return (imap(open_view_of(self, fn), fn, list_or_iterator, options))
end

--- Calls `fn(first, last, ...)` on ranges that cover 1..n, and waits for them all.
---@param n integer
---@param fn fun(first: integer, last: integer, ...)
---@param ... any
---@return shstore.Pool
function Pool:parallel_for(n, fn, ...)
  check.integer(n, "n", 0)
  local view = open_view_of(self, fn)
  if n > 0 then
    batches.parallel_for(view, n, fn, ...)
  end
  return self
end

--- Runs `fn(...)` once in every worker, and gives the first result of each, by id.
---@param fn function
---@param ... any
---@return any[]
function Pool:broadcast(fn, ...)
  return (batches.broadcast(open_view_of(self, fn), fn, ...))
end

--- Has every worker, and each later replacement, load these modules anew before its next job. It
--- waits for the running jobs. It raises if a module fails to load, and all then keep the old ones.
--- Under `caller = true`, the caller loads them too.
---@param name string as for `require`
---@param ... string
---@return shstore.Pool
function Pool:reload(name, ...)
  local view = view_of(self)
  if view.pool.is_closed then
    check.raise "the pool is closed"
  end
  reload(view, name, ...)
  return self
end

---@class shstore.PoolStats
---@field pending integer jobs that are waiting for a worker
---@field running integer jobs that a worker is running
---@field done integer jobs that have returned
---@field failed integer jobs that have raised, died or timed out
---@field restarts integer workers that have ended and had to be replaced

--- Counts of the pool's jobs and restarts. It neither waits nor runs callbacks.
---@return shstore.PoolStats
function Pool:stats()
  local state = state_of(self)
  if state.inline then
    return (inline.stats(state.inline))
  end
  futures.leave_for_poll(state, native.collect(state.handle))
  return (native.stats(state.handle))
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
  local fd = native.fd(state.handle)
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

---@param pool shstore.Pool
---@return integer
local function count_workers(pool)
  return state_of(pool).workers
end

---@param pool shstore.Pool
---@return string
local function describe(pool)
  local state = state_of(pool)
  return ("shstore pool (%d workers%s)"):format(state.workers, state.is_closed and ", closed" or "")
end

---@param state shstore.PoolState
---@param priority? integer
---@param timeout? number
---@param caller? boolean
---@return shstore.Pool
local function wrap(state, priority, timeout, caller)
  local pool = newproxy(false)
  debug.setmetatable(pool, {
    __index = Pool,
    __len = count_workers,
    __tostring = describe,
    __name = "pool",
    pool = state,
    priority = priority,
    timeout = timeout,
    caller = caller,
  })
  return pool --[[@as shstore.Pool]]
end

---@class shstore.JobOptions
---@field priority? "high"|"normal"|"low" a free worker takes the oldest job of the highest priority
---@field timeout? number `job_timeout` for these jobs
---@field caller? boolean the caller runs ranges of `parallel_for` too

local WITH_KEYS = { "priority", "timeout", "caller" }
local PRIORITY_NAMES = { "high", "normal", "low" }

--- The same pool, with every method, under these options and any that this one has already.
---@param options shstore.JobOptions
---@return shstore.Pool
function Pool:with(options)
  local view = view_of(self)
  options = check.options(options, WITH_KEYS)
  local timeout = options.timeout
  if timeout ~= nil and not (type(timeout) == "number" and timeout > 0) then
    check.refuse(timeout, "timeout", "a positive number of seconds")
  end
  local caller = check.optional(options.caller, "caller", "boolean", view.caller)
  local priority = view.priority
  if options.priority ~= nil then
    priority = jobs.PRIORITIES[check.choice(options.priority, "priority", PRIORITY_NAMES)]
  end
  return wrap(view.pool, priority, timeout or view.timeout, caller)
end

---@param state shstore.PoolState
---@param options shstore.PoolOptions
---@return shstore.Pool
local function start_workers(state, options)
  if state.workers == 0 then
    inline.start(state, options)
  else
    start.supervisor(state.handle, options)
    batches.await_start(state)
    native.enlist(state.handle)
  end
  return guard.commit(state, "has_started", true, wrap(state))
end

---@param options shstore.PoolOptions
---@return shstore.Pool
local function make_pool(options)
  if options.workers > 0 and options.start == "fork" then
    start.finalize_garbage()
  end
  local due = {}
  ---@type shstore.PoolState
  local state = {
    handle = start.create(options, { due = due }),
    workers = options.workers,
    due = due,
    next_due = 1,
    is_calling_back = false,
    resumed = {},
    unreported = 0,
    most_items = batches.most_items(options),
    has_started = false,
    is_closed = false,
    is_scoped = options.scoped == true,
    reload_count = 0,
    reloaded = {},
  }
  return guard.finally(function()
    if not state.has_started then
      kill(state)
    end
  end, start_workers, state, options)
end

return {
  --- Starts a pool, and returns once every worker has run `init`.
  ---@param options? shstore.PoolOptions
  ---@return shstore.Pool
  pool = function(options)
    return (start.when_needed(make_pool, start.check_options(options)))
  end,

  --- In a worker, a table with its `id` and `restarts`, where jobs may keep state. Elsewhere nil.
  ---@return shstore.Worker?
  worker = function()
    return worker.current
  end,

  --- In a job, whether its future was cancelled. Elsewhere false. It compiles into loops.
  ---@return boolean
  cancelled = function()
    return is_cancelled()
  end,
}
