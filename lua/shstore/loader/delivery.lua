--- Turning a finished task into what the caller's loop gets.
local check = require "shstore.check"
local filling = require "shstore.loader.filling"
local new_table = require "table.new"
local payloads = require "shstore.loader.payload"
local pinned = require "shstore.cuda.pinned"
local scope = require "shstore.scope"
local sources = require "shstore.loader.sources"
local storage = require "shstore.storage"

local delivery = {}

local MOST_INDICES_NAMED = 8

--- Where a stream's item came from, followed by a colon. Nothing for an index.
---@param task shstore.Task
---@param row integer
---@return string
local function origin(task, row)
  if not task.payload then
    return ""
  end
  local packed = payloads.unpack(task.payload)
  local source = sources.name(task.run.settings.sources, packed.sources[row])
  return ("item %d of %s: "):format(packed.numbers[row], source)
end

---@param task shstore.Task
---@param row integer
---@return string
local function name_culprit(task, row)
  local indices, place = task.indices, ("epoch %d, batch %d"):format(task.run.number, task.number)
  if task.run.settings.sample then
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
  local on_error, kept = task.run.settings.on_error, {}
  for row = 1, #task.indices do
    local message = task.messages[task.run.settings.sample and row or 1]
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
  local on_error, list = task.run.settings.on_error, assert(task.run.settings.sources)
  if type(on_error) ~= "function" then
    return
  end
  for _, cut in ipairs(cuts) do
    on_error(list[cut.source], sources.describe_cut(list, cut, task.run.number))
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

--- Reports the samples that failed, and gives the batch without their rows.
---@param task shstore.Task
---@param batch any
---@return any
local function drop_failures(task, batch)
  local kept = report_failures(task)
  task.indices = keep_rows(task.indices, kept, task)
  if not task.run.settings.fields then
    return (keep_rows(task.results or {}, kept, task))
  end
  for name, whole in pairs(batch) do
    batch[name] = keep_rows(whole, kept, task)
  end
  return batch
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
---@return table
local function blank_results(task)
  local results = filling.new(task.run.settings.fields, {}):begin(#task.indices):finish(nil)
  for _, result in pairs(results) do
    task[#task + 1] = storage.is_storage(result) and result or nil
  end
  return results
end

---@param task shstore.Task
---@return any
local function batch_of(task)
  local fields, batch = task.run.settings.fields, task.results
  if not fields and batch and task.run.settings.batch then
    return batch[1]
  elseif not fields then
    return batch or {}
  end
  batch = batch or #fields.returned > 0 and blank_results(task) or new_table(0, #fields.fixed)
  for i = 1, #fields.fixed do
    batch[fields.fixed[i].name] = task[i]
  end
  return batch
end

---@param task shstore.Task
---@return any batch
---@return shstore.Storage|integer[] indices
---@return integer skipped
function delivery.assemble(task)
  local batch, count = batch_of(task), #task.indices
  task.marks:release()
  if task.messages then
    batch = drop_failures(task, batch)
  end
  if task.run.settings.pinned then
    batch = pin_all(batch, {}, task)
  end
  local indices, skipped = task.indices, count - #task.indices
  if task.payload then
    local positions = indices:totable()
    indices:release()
    return batch, positions, skipped
  end
  return batch, indices, skipped
end

--- Hands an assembled batch's storages to the caller's scope.
---@param task shstore.Task
function delivery.hand_over(task)
  scope.adopt(task.indices)
  for i = 1, #task do
    scope.adopt(task[i])
  end
  scope.adopt_each(task.members)
end

--- Releases those that were not kept. Repeatable.
---@param task shstore.Task
function delivery.take_back(task)
  scope.release(task.indices)
  for i = 1, #task do
    scope.release(task[i])
  end
  scope.release(task.members)
end

return delivery
