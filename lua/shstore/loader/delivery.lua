--- Turning a finished task into what the caller's loop gets.
local check = require "shstore.check"
local filling = require "shstore.loader.filling"
local parcels = require "shstore.loader.parcel"
local pinned = require "shstore.cuda.pinned"
local scope = require "shstore.scope"
local sources = require "shstore.loader.sources"
local storage = require "shstore.storage"

local delivery = {}

local MOST_INDICES_NAMED = 8

---@class shstore.Delivery
---@field batch any
---@field indices shstore.Storage|integer[]
---@field skipped integer
---@field storages shstore.Storage[] those that the caller made for it
---@field members? shstore.Members those that came from a worker

--- Where a stream's item came from, followed by a colon. Nothing for an index.
---@param task shstore.Task
---@param row integer
---@return string
local function origin(task, row)
  if not task.parcel then
    return ""
  end
  local packed = parcels.unpack(task.parcel)
  local source = sources.name(task.settings.sources, packed.sources[row])
  return ("item %d of %s: "):format(packed.numbers[row], source)
end

---@param task shstore.Task
---@param row integer
---@return string
local function name_culprit(task, row)
  local indices, place = task.indices, ("epoch %d, batch %d"):format(task.epoch, task.number)
  if task.settings.sample then
    return ("sample %d failed (%s): %s"):format(indices[row], place, origin(task, row))
  end
  local named = {}
  for i = 1, math.min(#indices, MOST_INDICES_NAMED) do
    named[i] = ("%d"):format(indices[i])
  end
  local more = #indices > #named and (" and %d more"):format(#indices - #named) or ""
  return ("the batch of samples %s%s failed (%s): "):format(table.concat(named, ", "), more, place)
end

--- Does as `on_error` says for each sample that failed.
---@param task shstore.Task
---@return integer[] rows that did not
local function report_failures(task)
  local on_error, kept = task.settings.on_error, {}
  for row = 1, #task.indices do
    local message = task.messages[task.settings.sample and row or 1]
    if not message then
      kept[#kept + 1] = row
    elseif on_error == "raise" then
      check.raise("%s%s", name_culprit(task, row), message)
    elseif type(on_error) == "function" then
      on_error(task.indices[row], origin(task, row) .. message)
    end
  end
  return kept
end

--- Tells `on_error` of the sources that failed while a batch was read.
---@param task shstore.Task
---@param cuts shstore.Cut[]
function delivery.report_cuts(task, cuts)
  local on_error, list = task.settings.on_error, task.settings.sources
  for _, cut in ipairs(type(on_error) == "function" and cuts or {}) do
    on_error(list[cut.source], sources.describe_cut(list, cut, task.epoch))
  end
end

---@param whole shstore.Storage|any[]
---@param kept integer[]
---@param made shstore.Storage[] gains a new storage
---@return any
local function keep_rows(whole, kept, made)
  local part = {}
  if type(whole) == "table" then
    for i, row in ipairs(kept) do
      part[i] = whole[row]
    end
    return part
  end
  local shape = whole:shape()
  shape[1] = #kept
  part = storage.new(whole:type(), shape, { zero = false }):gather(whole, kept)
  whole:release()
  made[#made + 1] = part
  return part
end

---@param task shstore.Task
---@param given shstore.Delivery
local function drop_failures(task, given)
  local kept = report_failures(task)
  given.skipped = #task.indices - #kept
  given.indices = keep_rows(task.indices, kept, given.storages)
  if task.settings.fields then
    for name, whole in pairs(given.batch) do
      given.batch[name] = keep_rows(whole, kept, given.storages)
    end
  else
    given.batch = keep_rows(task.results or {}, kept, given.storages)
  end
end

--- Gives the value with each of its host storages pinned, or replaced by a pinned copy.
---@param value any
---@param done table<any, any> what has become of each table and storage
---@param made shstore.Storage[] gains the copies
---@return any
local function pin_all(value, done, made)
  if storage.is_storage(value) and not done[value] then
    done[value] = value:device() == "cpu" and pinned(value) or value
    made[#made + 1] = not rawequal(done[value], value) and done[value] or nil
  elseif type(value) == "table" and not done[value] then
    done[value] = value
    for key, item in next, value do
      rawset(value, key, pin_all(item, done, made))
    end
  end
  return done[value] or value
end

--- The ragged and "value" fields of a batch whose job gave no results.
---@param task shstore.Task
---@param made shstore.Storage[]
---@return table
local function blank_results(task, made)
  local results = filling.new(task.settings.fields, {}, #task.indices):finish(nil)
  for _, result in pairs(results) do
    made[#made + 1] = storage.is_storage(result) and result or nil
  end
  return results
end

---@param task shstore.Task
---@param made shstore.Storage[]
---@return any
local function batch_of(task, made)
  local fields, batch = task.settings.fields, task.results
  if not fields then
    return batch == nil and {} or task.settings.sample and batch or batch[1]
  end
  batch = batch or #fields.returned > 0 and blank_results(task, made) or {}
  for i = 1, #fields.fixed do
    batch[fields.fixed[i].name] = task.storages[i]
  end
  return batch
end

---@param task shstore.Task
---@return shstore.Delivery
function delivery.assemble(task)
  local made = { task.indices, unpack(task.storages) }
  local given = { indices = task.indices, skipped = 0, storages = made, members = task.members }
  given.batch = batch_of(task, made)
  task.marks:release()
  if task.messages then
    drop_failures(task, given)
  end
  if task.settings.pinned then
    given.batch = pin_all(given.batch, {}, made)
  end
  if task.parcel then
    local positions = given.indices --[[@as shstore.Storage]]
    given.indices = positions:totable()
    positions:release()
  end
  return given
end

--- Hands its storages to the caller's scope, if there is one.
---@param given shstore.Delivery
function delivery.hand_over(given)
  for i = 1, #given.storages do
    scope.adopt(given.storages[i])
  end
  scope.lend(given.members)
end

--- Releases those of its storages that were not kept. Repeatable.
---@param given shstore.Delivery
function delivery.take_back(given)
  for i = 1, #given.storages do
    scope.release(given.storages[i])
  end
  scope.release(given.members)
end

return delivery
