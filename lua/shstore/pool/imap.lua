--- A lazy map: items are drawn only as their results are taken.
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
---@field on_done? fun(future: shstore.Future) fills `ready` in finishing order

---@param source any
---@return fun(): any
local function drawer(source)
  if type(source) == "function" then
    return source
  elseif type(source) ~= "table" and type(source) ~= "userdata" then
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
    local future = stream.pool:enqueue(0, stream.fn, item)
    stream.drawn = stream.drawn + 1
    future.index = stream.drawn
    if stream.on_done then
      future:on_done(stream.on_done)
    else
      stream.ready[stream.drawn] = future
    end
  end
end

---@param stream shstore.Stream
---@return boolean
local function has_next(stream)
  local future = stream.ready[stream.delivered + 1]
  return future ~= nil and future.state ~= "pending"
end

---@param stream shstore.Stream
---@return integer? index
---@return any result
local function take_next(stream)
  top_up(stream)
  if stream.delivered == stream.drawn then
    return nil
  elseif not has_next(stream) then
    futures.collect_until(stream.pool, nil, has_next, stream)
  end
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
  }
  if not check.optional(options.ordered, "ordered", "boolean", true) then
    local finished = 0
    function stream.on_done(future)
      finished = finished + 1
      stream.ready[finished] = future
    end
  end
  return function()
    return take_next(stream)
  end
end
