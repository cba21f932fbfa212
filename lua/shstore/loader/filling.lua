--- Filling a batch's fields from the tables that `sample` or `batch` returns, in a worker.
---
--- A ragged field's samples are copied end to end into private memory, as their owner may change or
--- release them. They are padded once the longest is known.
local elements = require "shstore.loader.elements"
local ffi = require "ffi"
local native = require "shstore.native.loader"
local storage = require "shstore.storage"

local DONE, write = native.DONE, elements.write

local filling = {}

local PRIVATE, UNZEROED = { shared = false, zero = false }, { zero = false }
local FIRST_ROOM = 4096

--- What a ragged or "value" field has been given so far.
---@class shstore.Column
---@field field shstore.Field
---@field values any[] by row: the values, or a ragged field's lengths
---@field starts integer[] by row: the elements of `room` before its own
---@field room? shstore.Storage
---@field used integer

---@class shstore.Filling
---@field fields shstore.Fields
---@field views shstore.Storage[] of the fixed fields
---@field count integer rows
---@field columns shstore.Column[]
---@field busy? string|integer the field that is being filled, for an error to name
local Filling = {}
Filling.__index = Filling

--- A filling is reused for batch after batch.
---@param fields shstore.Fields
---@param views shstore.Storage[]
---@return shstore.Filling
function filling.new(fields, views)
  local columns = {}
  for i, field in ipairs(fields.returned) do
    local room = field.kind == "ragged" and storage.new(field.type, FIRST_ROOM, PRIVATE) or nil
    columns[i] = { field = field, values = {}, starts = {}, room = room, used = 0 }
  end
  return setmetatable({ fields = fields, views = views, count = 0, columns = columns }, Filling)
end

---@param count integer rows
---@return shstore.Filling
function Filling:begin(count)
  self.count = count
  return self
end

--- A table for `out`, which says why it has no view of a ragged or "value" field.
---@param fields shstore.Fields
---@return shstore.Out
function filling.new_out(fields)
  local function refuse(_, name)
    error(("out has no %s: a ragged or value field is filled by returning it"):format(name), 2)
  end
  return #fields.returned > 0 and setmetatable({}, { __index = refuse, __newindex = refuse }) or {}
end

---@param column shstore.Column
---@param row integer
---@param value any
local function add(column, row, value)
  local field, room = column.field, column.room
  if not room then
    column.values[row] = value
    return
  end
  local length = elements.count_steps(value, field.count)
  local used = column.used + length * field.count
  if used > #room then
    room:resize(2 * used)
  end
  field.shape[2] = length
  write(room, column.used, value, field.shape, 2, length * field.count)
  column.values[row], column.starts[row], column.used = length, column.used, used
end

---@param column shstore.Column
---@param list any
---@param count integer
local function add_all(column, list, count)
  if type(list) ~= "table" or #list > count or column.room and #list < count then
    local got = type(list) == "table" and #list or type(list)
    error(("expected a list with one entry for each of %d samples, got %s"):format(count, got), 0)
  end
  for row = 1, count do
    add(column, row, list[row])
  end
end

--- Raises for a probable misspelling: a table that has some fields, lacks others, and has an
--- unknown key.
---@param result table
function Filling:check_spelling(result)
  local names = {}
  for _, list in pairs(self.fields) do
    for _, field in ipairs(list) do
      names[field.name] = true
    end
  end
  for key in next, result do
    if not names[key] then
      error(("the returned table has %q, which is not a field"):format(tostring(key)), 0)
    end
  end
end

---@param result table
---@param dim integer of a field's shape at which the values' shapes begin
---@return integer given
function Filling:take_fixed(result, dim)
  local fixed, given = self.fields.fixed, 0
  for i = 1, #fixed do
    local field, view = fixed[i], self.views[i]
    local value = rawget(result, field.name)
    if value ~= nil and not rawequal(value, view) then
      self.busy, field.shape[1] = field.name, self.count
      write(view, 0, value, field.shape, dim, #view)
    end
    given = given + (value ~= nil and 1 or 0)
  end
  return given
end

--- Fills the fields from a returned table. Gives the table back if a "value" field still refers to
--- a part of it.
---@param result table
---@param row? integer none for what `batch` returned
---@param check_value fun(value: any)|false
---@return table?
function Filling:take(result, row, check_value)
  local given, columns, needed = self:take_fixed(result, row and 2 or 1), self.columns, nil
  for i = 1, #columns do
    local column = columns[i]
    local value = rawget(result, column.field.name)
    self.busy = column.field.name
    if not column.room then
      needed = result
      if check_value then
        check_value(value)
      end
    end
    if row then
      add(column, row, value)
    else
      add_all(column, value, self.count)
    end
    given = given + (value ~= nil and 1 or 0)
  end
  self.busy = nil
  if given > 0 and given < #self.views + #columns then
    self:check_spelling(result)
  end
  return needed
end

--- Writes each row's length to `lengths`, and gives the longest.
---@param column shstore.Column
---@param lengths shstore.Storage
---@return integer
local function measure(column, lengths)
  local values, to, longest = column.values, lengths:data(), 0
  for row = 1, #lengths do
    to[row - 1], longest = values[row], math.max(longest, values[row])
  end
  return longest
end

---@param column shstore.Column
---@param count integer
---@param made table
local function finish_ragged(column, count, made)
  local field, values, starts = column.field, column.values, column.starts
  local lengths = storage.new("int64", count, UNZEROED)
  field.shape[1], field.shape[2] = count, measure(column, lengths)
  local padded = storage.new(field.type, field.shape, UNZEROED):fill(field.pad)
  local to, from, width = padded:data(), column.room:data(), field.shape[2] * field.count
  for row = 1, count do
    ffi.copy(to + (row - 1) * width, from + starts[row], values[row] * field.bytes)
  end
  made[field.name], column.used = padded, 0
  if field.lengths then
    made[field.lengths] = lengths
  else
    lengths:release()
  end
end

---@param column shstore.Column
---@param count integer
---@param marks? shstore.Storage
local function clear_failures(column, count, marks)
  local last = marks and #marks
  for row = 1, count do
    if not marks or marks[math.min(row, last)] ~= DONE then
      column.values[row], column.starts[row] = column.room and 0, 0
    end
  end
end

--- The ragged and "value" fields by name. The rows of samples that failed are left empty.
---@param marks? shstore.Storage none if they all did
---@return table
function Filling:finish(marks)
  local made, columns = {}, self.columns
  for i = 1, #columns do
    local column = columns[i]
    clear_failures(column, self.count, marks)
    if column.room then
      finish_ragged(column, self.count, made)
    else
      made[column.field.name], column.values = column.values, {}
    end
  end
  return made
end

return filling
