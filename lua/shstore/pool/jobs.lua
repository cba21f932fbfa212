--- Queueing one job, in a pool with workers or without.
local check = require "shstore.check"
local inline = require "shstore.pool.inline"
local native = require "shstore.native.pool"

local jobs = {}

--- As `enum shs_priority` in csrc/ipc/pool.h.
jobs.PRIORITIES = { low = 0, normal = 1, high = 2 }
--- For the pool's own jobs, which go before all others and are not counted.
jobs.URGENT = 3

--- Queues a function and its arguments for worker `id`, or for any if that is 0. With workers, a
--- tail call to this either queues the job and returns, or raises and does not.
---@param view shstore.PoolView
---@param future shstore.Future a new one
---@param id integer
---@param prefix userdata? values that were encoded once for many jobs
---@param ... any
---@return shstore.Future
function jobs.queue(view, future, id, prefix, ...)
  local pool = view.pool
  if pool.is_closed then
    check.raise "the pool is closed"
  elseif pool.inline then
    return inline.run(future, view.priority ~= jobs.URGENT, ...)
  end
  return native.submit(pool.handle, future, id, view.priority, view.timeout, prefix, ...)
end

return jobs
