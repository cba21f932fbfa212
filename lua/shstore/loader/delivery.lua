--- Turning a finished task into what the caller's loop gets.
local check = require "shstore.check"
local storage = require "shstore.storage"

local delivery = {}

local MOST_INDICES_NAMED = 8

---@param task shstore.Task
---@param row integer
---@return string
local function name_culprit(task, row)
  local indices, place = task.indices, ("epoch %d, batch %d"):format(task.epoch, task.number)
  if task.settings.sample then
    return ("sample %d failed (%s)"):format(indices[row], place)
  end
  local named = {}
  for i = 1, math.min(#indices, MOST_INDICES_NAMED) do
    named[i] = ("%d"):format(indices[i])
  end
  local more = #indices > #named and (" and %d more"):format(#indices - #named) or ""
  return ("the batch of samples %s%s failed (%s)"):format(table.concat(named, ", "), more, place)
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
      check.raise("%s: %s", name_culprit(task, row), message)
    elseif type(on_error) == "function" then
      on_error(task.indices[row], message)
    end
  end
  return kept
end

---@param whole shstore.Storage
---@param kept integer[]
---@return shstore.Storage
local function keep_rows(whole, kept)
  local shape = whole:shape()
  shape[1] = #kept
  local part = storage.new(whole:type(), shape, { zero = false }):gather(whole, kept)
  whole:release()
  return part
end

---@param task shstore.Task
---@param kept integer[]
local function drop_failures(task, kept)
  task.indices = keep_rows(task.indices, kept)
  for i, field in ipairs(task.storages) do
    task.storages[i] = keep_rows(field, kept)
  end
  if task.results then
    local results = {}
    for i, row in ipairs(kept) do
      results[i] = task.results[row]
    end
    task.results = results
  end
end

---@param value any
---@param seen table<table, boolean>
local function pin_all(value, seen)
  if storage.is_storage(value) and value:device() == "cpu" then
    value:pin()
  elseif type(value) == "table" and not seen[value] then
    seen[value] = true
    for _, item in next, value do
      pin_all(item, seen)
    end
  end
end

---@param task shstore.Task
---@return any
local function batch_of(task)
  local fields = task.settings.fields
  if fields then
    local batch = {}
    for i = 1, #fields do
      batch[fields[i].name] = task.storages[i]
    end
    return batch
  elseif #task.indices == 0 then
    return {}
  elseif task.settings.batch then
    return task.results[1]
  end
  return task.results
end

---@param task shstore.Task
---@return any batch
---@return shstore.Storage indices
---@return integer skipped
function delivery.assemble(task)
  local count = #task.indices
  task.marks:release()
  if task.messages then
    drop_failures(task, report_failures(task))
  end
  local batch = batch_of(task)
  if task.settings.pinned then
    pin_all(batch, {})
  end
  return batch, task.indices, count - #task.indices
end

return delivery
