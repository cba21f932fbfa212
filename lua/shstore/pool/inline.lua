--- A pool with no workers: jobs run in the caller, on copies of what a worker would be sent.
local futures = require "shstore.pool.future"
local guard = require "shstore.native.guard"
local native = require "shstore.native.pool"
local random = require "shstore.luajit.random"
local scope = require "shstore.scope"
local worker = require "shstore.pool.worker"

local inline = {}

---@class shstore.Inline
---@field worker shstore.Worker
---@field stream? string its own `math.random` stream, in a pool with a seed
---@field is_scoped boolean
---@field running integer more than 1 if a job uses its own pool
---@field done integer
---@field failed integer

--- A job's values, with the list of the storages among them.
---@param members shstore.Members?
---@param ... any
---@return { members: shstore.Members?, count: integer, [integer]: any }
local function pack(members, ...)
  return { members = members, count = select("#", ...), ... }
end

---@param ... any
---@return table
local function copy_results(...)
  return pack(guard.apart(native.copy, nil, "result", ...))
end

---@param caught any
---@param in_init boolean
---@return table
local function copy_error(caught, in_init)
  local account = worker.account(caught, in_init, true)
  local sent, members, problem = guard.try(guard.apart, native.copy, nil, "error", account)
  return sent and pack(members, problem) or pack(nil, worker.account(caught, in_init, false))
end

---@param stand_in shstore.Inline
---@param in_init boolean
---@param ... any a function and its arguments
---@return boolean ok
---@return table outcome
local function run_as_worker(stand_in, in_init, ...)
  local outer_worker, outer_stream = worker.current, stand_in.stream and random.save()
  local outer_running = stand_in.running
  local function leave()
    stand_in.running = outer_running
    random.restore(outer_stream)
    worker.current = outer_worker
  end
  return guard.finally(leave, function(...)
    worker.current, stand_in.running = stand_in.worker, outer_running + 1
    random.restore(stand_in.stream)
    local ok, outcome = guard.try_job(worker.on_error, worker.run_inline, copy_results, ...)
    stand_in.stream = stand_in.stream and random.save()
    return ok, ok and outcome or copy_error(outcome, in_init)
  end, ...)
end

---@param stand_in shstore.Inline
---@param ... any
---@return boolean ok
---@return table outcome
local function copy_and_run(stand_in, ...)
  return run_as_worker(stand_in, false, native.copy("fn", "argument", ...))
end

---@param future shstore.Future
---@param ok boolean
---@param outcome table
---@return shstore.Future
local function settle(future, ok, outcome)
  table.move(outcome, 1, math.max(outcome.count, 1), 1, future)
  future.count, future.members, future.worker = outcome.count, outcome.members, not ok and 1 or nil
  return guard.commit(future, "state", ok and "done" or "error", future)
end

--- Runs a job now, and settles its future. What the job makes does not join the caller's scope.
---@param future shstore.Future
---@param is_counted boolean
---@param ... any a function and its arguments
---@return shstore.Future
function inline.run(future, is_counted, ...)
  local stand_in = assert(future.pool.inline)
  local members, ok, outcome = guard.apart(copy_and_run, stand_in, ...)
  if stand_in.is_scoped then
    scope.release(members)
  end
  if is_counted then
    local total = ok and "done" or "failed"
    stand_in[total] = stand_in[total] + 1
  end
  return settle(future, ok, outcome)
end

---@param stand_in shstore.Inline
---@return shstore.PoolStats
function inline.stats(stand_in)
  local running, done, failed = stand_in.running, stand_in.done, stand_in.failed
  return { pending = 0, running = running, done = done, failed = failed, restarts = 0 }
end

--- Sets up the stand-in for a worker, and raises if `init` does.
---@param pool shstore.PoolState
---@param options shstore.PoolOptions
function inline.start(pool, options)
  pool.inline = {
    worker = { id = 1, restarts = 0 },
    is_scoped = options.scoped == true,
    running = 0,
    done = 0,
    failed = 0,
  }
  if options.seed then
    local callers = random.save()
    guard.finally(function()
      random.restore(callers)
    end, function()
      math.randomseed(options.seed)
      pool.inline.stream = random.save()
    end)
  end
  if options.init then
    local _, init = guard.apart(native.copy, "init", "argument", options.init)
    local _, ok, outcome = guard.apart(run_as_worker, pool.inline, true, function()
      init(1)
    end)
    if not ok then
      futures.raise(settle(futures.new(pool), false, outcome))
    end
  end
end

return inline
