--- A lazy map: items are drawn only as their results are taken.
local batches = require "shstore.pool.batches"
local check = require "shstore.check"
local futures = require "shstore.pool.future"

---@class shstore.Stream
---@field pool shstore.PoolState
---@field fn function
---@field draw? fun(): any nil once the source has ended
---@field prefetch integer
---@field drawn integer
---@field delivered integer
---@field ready table<integer, shstore.Future> by the place in which each is to be delivered
---@field is_ordered boolean

---@param source any
---@return fun(): any
local function drawer(source)
  if type(source) == "function" then
    return source
  elseif not batches.is_list(source) then
    check.refuse(source, "list_or_iterator", "a table or a function")
  end
  local index = 0
  return function()
    index = index + 1
    if index <= #source then
      return source[index]
    end
  end
end

---@param stream shstore.Stream
local function top_up(stream)
  while stream.draw and stream.drawn - stream.delivered < stream.prefetch do
    local item = stream.draw()
    if item == nil then
      stream.draw = nil
      return
    end
    local future = stream.pool:enqueue_part(0, stream.fn, item)
    stream.drawn = stream.drawn + 1
    future.index = stream.drawn
    stream.ready[stream.drawn] = future
  end
end

--- Without order, it moves a finished item to the front. Jobs start in order, so it looks no
--- further than past the running ones.
---@param stream shstore.Stream
---@return boolean
local function has_next(stream)
  local ready, front = stream.ready, stream.delivered + 1
  local reach = stream.is_ordered and 0 or stream.pool.workers
  for place = front, math.min(front + reach, stream.drawn) do
    if ready[place].state ~= "pending" then
      ready[front], ready[place] = ready[place], ready[front]
      return true
    end
  end
  return false
end

---@param stream shstore.Stream
---@return integer? index
---@return any result
local function take_next(stream)
  top_up(stream)
  if stream.delivered == stream.drawn then
    return nil
  end
  futures.await(stream.pool, has_next, stream)
  stream.delivered = stream.delivered + 1
  local future = stream.ready[stream.delivered]
  stream.ready[stream.delivered] = nil
  if future.state ~= "done" then
    futures.raise(future)
  end
  return future.index, future[1]
end

---@param pool shstore.PoolState
---@param fn function
---@param source any[]|fun(): any
---@param options? { ordered?: boolean, prefetch?: integer }
---@return fun(): integer?, any
return function(pool, fn, source, options)
  options = check.options(options, { "ordered", "prefetch" })
  local prefetch = check.optional(options.prefetch, "prefetch", "number", 2 * pool.workers + 1)
  ---@type shstore.Stream
  local stream = {
    pool = pool,
    fn = fn,
    draw = drawer(source),
    prefetch = check.integer(prefetch, "prefetch", 1),
    drawn = 0,
    delivered = 0,
    ready = {},
    is_ordered = check.optional(options.ordered, "ordered", "boolean", true),
  }
  return function()
    return take_next(stream)
  end
end
