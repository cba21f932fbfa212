--- A pool with no workers: jobs run in the caller, on copies of what a worker would be sent.
local futures = require "shstore.pool.future"
local native = require "shstore.native.pool"
local random = require "shstore.random"
local worker = require "shstore.pool.worker"

local inline = {}

---@class shstore.Inline
---@field worker shstore.Worker
---@field stream? string its own `math.random` stream, in a pool with a seed

---@param ... any
---@return table
local function pack(...)
  return { n = select("#", ...), ... }
end

---@param ... any
---@return table
local function copy_results(...)
  return pack(native.copy(nil, "result", ...))
end

---@param stand_in shstore.Inline
---@param ... any a function and its arguments
---@return boolean ok
---@return any outcome
local function run_as_worker(stand_in, ...)
  local outer_worker, outer_stream = worker.current, stand_in.stream and random.save()
  local function leave()
    random.restore(outer_stream)
    worker.current = outer_worker
  end
  -- Ctrl-C can raise anywhere in here, and must not leave the caller as a worker.
  local has_left, ok, outcome = pcall(function(...)
    worker.current = stand_in.worker
    random.restore(stand_in.stream)
    local returned, values = xpcall(worker.run_inline, worker.on_error, copy_results, ...)
    stand_in.stream = stand_in.stream and random.save()
    leave()
    return returned, values
  end, ...)
  if not has_left then
    leave()
    error(ok, 0)
  end
  return ok, outcome
end

---@param future shstore.Future
---@param caught any
---@param in_init boolean
local function fail(future, caught, in_init)
  local sent, problem = pcall(native.copy, nil, "error", worker.account(caught, in_init, true))
  future[1] = sent and problem or worker.account(caught, in_init, false)
  future.state, future.count, future.worker = "error", 1, 1
end

--- Runs a job now, and settles its future.
---@param future shstore.Future
---@param ... any a function and its arguments
function inline.run(future, ...)
  local ok, outcome = run_as_worker(future.pool.inline, native.copy("fn", "argument", ...))
  if ok then
    table.move(outcome, 1, outcome.n, 1, future)
    future.state, future.count = "done", outcome.n
  else
    fail(future, outcome, false)
  end
end

--- Sets up the stand-in for a worker, and raises if `init` does.
---@param pool shstore.PoolState
---@param options shstore.PoolOptions
function inline.start(pool, options)
  pool.inline = { worker = { id = 1, restarts = 0 } }
  if options.seed then
    local callers = random.save()
    math.randomseed(options.seed)
    pool.inline.stream = random.save()
    random.restore(callers)
  end
  if options.init then
    local init = native.copy("init", "argument", options.init)
    local ok, caught = run_as_worker(pool.inline, function()
      init(1)
    end)
    if not ok then
      local future = futures.new(pool)
      fail(future, caught, true)
      futures.raise(future)
    end
  end
end

return inline
