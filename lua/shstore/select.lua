--- Waiting for any of several channels, topics and futures.
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local native = require "shstore.native.select"
local pools = require "shstore.native.pool"

---@alias shstore.Selectable shstore.Channel|shstore.Topic|shstore.Future

-- When each entry was last chosen. Of those that are ready, the one that has waited longest wins.
local chosen_at = setmetatable({}, { __mode = "k" })
local choices = 0

local NO_DESCRIPTORS = {}

--- Collects the results of each pool that has a pending future in the list.
---@param list shstore.Selectable[]
---@param length integer
---@return table<shstore.PoolState, true>? pools
local function collect_results(list, length)
  local collected
  for index = 1, length do
    local entry = list[index] --[[@as shstore.Future]]
    if futures.is_future(entry) and not futures.has_ended(entry) then
      collected = collected or {}
      if not collected[entry.pool] then
        collected[entry.pool] = true
        futures.collect(entry.pool)
      end
    end
  end
  return collected
end

---@param entry any
---@param index integer
---@return boolean
local function is_ready(entry, index)
  if futures.is_future(entry) then
    return futures.has_ended(entry)
  end
  local has_news = native.has_news(entry, index)
  if has_news == nil then
    check.refuse(entry, ("list[%d]"):format(index), "a channel, a topic or a future")
  end
  return has_news == true
end

---@param list shstore.Selectable[]
---@param length integer
---@return integer? index
local function choose(list, length)
  local best, earliest = nil, math.huge
  for index = 1, length do
    local entry = list[index]
    if is_ready(entry, index) and (chosen_at[entry] or 0) < earliest then
      best, earliest = index, chosen_at[entry] or 0
    end
  end
  if best ~= nil then
    choices = choices + 1
    chosen_at[list[best]] = choices
  end
  return best
end

---@param collected table<shstore.PoolState, true>?
---@return integer[]
local function descriptors_of(collected)
  if collected == nil then
    return NO_DESCRIPTORS
  end
  local descriptors = {}
  for pool in pairs(collected) do
    descriptors[#descriptors + 1] = pools.descriptor(pool.handle)
  end
  return descriptors
end

--- Waits until an entry is ready, and gives its index: a channel with a message or closed, a topic
--- with news, or a future that has ended. It takes nothing, and ready entries get their turns.
---@param list shstore.Selectable[]
---@param timeout? number seconds; fails with "ETIMEDOUT" after them
---@return integer? index
---@return string? message
---@return string? code
local function select(list, timeout)
  local length, deadline = native.begin(list, timeout)
  if length == 0 and timeout == nil then
    check.raise "list is empty and there is no timeout, so select would wait for ever"
  end
  local is_idle, problem, code = false, nil, nil
  while is_idle ~= nil do
    local collected = collect_results(list, length)
    local index = choose(list, length)
    if index ~= nil then
      return index
    end
    local descriptors = deadline > 0 and descriptors_of(collected) or NO_DESCRIPTORS
    is_idle, problem, code = native.await(list, descriptors, deadline, is_idle)
  end
  return nil, problem, code
end

-- Ctrl-C raises through a hook, which compiled code never calls.
jit.off(select)

return { select = select }
