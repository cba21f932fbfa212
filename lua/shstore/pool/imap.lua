--- A lazy map: items are drawn only as their results are taken.
---
--- An interruption can come between any two instructions. So each step can be repeated, and an item
--- is delivered by the one write with which the iterator returns.
local batches = require "shstore.pool.batches"
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local guard = require "shstore.native.guard"
local jobs = require "shstore.pool.jobs"
local scope = require "shstore.scope"

-- Stands in for a future's item until that is drawn. The field then exists, so storing the item
-- allocates nothing and cannot fail.
local UNDRAWN = {}

---@class shstore.Imap
---@field view shstore.PoolView
---@field fn function
---@field draw? fun(future: shstore.Future) sets its item; nil once the source has ended
---@field prefetch integer
---@field queued integer
---@field window table<integer, shstore.Future> by the place in which each is to be delivered
---@field latest shstore.ImapDelivery
---@field is_ordered boolean

--- The last delivery. If it was out of order, `close_gap` has yet to move the window's first
--- future, `front`, into the `place` that it left.
---@class shstore.ImapDelivery
---@field count integer how many have been, with this one
---@field place? integer
---@field front? shstore.Future

---@param iterator fun(): any
---@return fun(future: shstore.Future)
local function drawer_for_iterator(iterator)
  return function(future)
    -- Ctrl-C during a blocking iterator would raise just after it returns, and lose the item, so C
    -- calls it and stores the item in one step. A coroutine cannot do that, since its iterator may
    -- yield.
    ---@diagnostic disable-next-line: deprecated
    if coroutine.isyieldable() then
      future.item = iterator()
    else
      guard.commit_call(future, "item", iterator)
    end
  end
end

---@param source any
---@return fun(future: shstore.Future)
local function drawer(source)
  if type(source) == "function" then
    return drawer_for_iterator(source)
  elseif not batches.is_list(source) then
    check.refuse(source, "list_or_iterator", "a table or a function")
  end
  return function(future)
    if future.index <= #source then
      future.item = source[future.index]
    else
      future.item = nil
    end
  end
end

--- If an item cannot be queued, its future fails, so the error is raised when its turn comes.
---@param imap shstore.Imap
---@param future shstore.Future
local function queue(imap, future)
  local queued, problem = guard.try(jobs.queue, imap.view, future, 0, nil, imap.fn, future.item)
  if not queued then
    local reason = tostring(problem):gsub("^[^\n]-:%d+: ", "", 1)
    local item = "item " .. future.index
    local named, count = reason:gsub("^cannot send: argument 1", "cannot send: " .. item)
    future[1] = count > 0 and named or ("%s was not queued: %s"):format(item, reason)
    future.state = "error"
  end
end

---@param imap shstore.Imap
---@param index integer
---@return shstore.Future
local function add_future(imap, index)
  local future = futures.new(imap.view.pool, imap.fn)
  future.index, future.item = index, UNDRAWN
  imap.window[index] = future
  return future
end

---@param imap shstore.Imap
local function top_up(imap)
  while imap.draw and imap.queued - imap.latest.count < imap.prefetch do
    local index = imap.queued + 1
    local future = imap.window[index] or add_future(imap, index)
    if future.state == "pending" and future.job == false then
      if rawequal(future.item, UNDRAWN) then
        imap.draw(future)
      end
      if future.item == nil then
        imap.draw = nil
        return
      end
      queue(imap, future)
    end
    future.item = nil
    imap.queued = index
  end
end

--- The place of a finished item that may be delivered next. Jobs start in order, so an unordered
--- map stops looking once it is past those that can be running.
---@param imap shstore.Imap
---@return integer?
local function find_next(imap)
  local front = imap.latest.count + 1
  local reach = imap.is_ordered and 0 or imap.view.pool.workers
  for place = front, math.min(front + reach, imap.queued) do
    if imap.window[place].state ~= "pending" then
      return place
    end
  end
  return nil
end

---@param imap shstore.Imap
---@return boolean
local function has_next(imap)
  return find_next(imap) ~= nil
end

---@param imap shstore.Imap
local function close_gap(imap)
  local latest = imap.latest
  if latest.place then
    imap.window[latest.place] = latest.front
    imap.window[latest.count] = nil
    latest.place = nil
  end
end

---@param imap shstore.Imap
---@return integer? index
---@return any result
local function take_next(imap)
  close_gap(imap)
  top_up(imap)
  if imap.latest.count == imap.queued then
    return nil
  end
  futures.wait_until(imap.view.pool, has_next, imap)
  local front = imap.latest.count + 1
  local place = find_next(imap) or futures.raise(imap.window[front])
  local future = imap.window[place]
  local delivery =
    { count = front, place = place, front = place > front and imap.window[front] or nil }
  if future.state ~= "done" then
    return guard.commit_error(imap, "latest", delivery, futures.error_for(future))
  end
  scope.adopt(future.members)
  return guard.commit(imap, "latest", delivery, future.index, future[1])
end

---@param view shstore.PoolView
---@param fn function
---@param source any[]|fun(): any
---@param options? { ordered?: boolean, prefetch?: integer }
---@return fun(): integer?, any
return function(view, fn, source, options)
  options = check.options(options, { "ordered", "prefetch" })
  local prefetch = check.optional(options.prefetch, "prefetch", "number", 2 * view.pool.workers + 1)
  ---@type shstore.Imap
  local imap = {
    view = view,
    fn = fn,
    draw = drawer(source),
    prefetch = check.integer(prefetch, "prefetch", 1),
    queued = 0,
    window = {},
    latest = { count = 0 },
    is_ordered = check.optional(options.ordered, "ordered", "boolean", true),
  }
  return function()
    return take_next(imap)
  end
end
