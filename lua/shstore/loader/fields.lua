--- Checking the option `fields`.
local check = require "shstore.check"
local guard = require "shstore.native.guard"
local storage = require "shstore.storage"

local fields = {}

local MOST_SAMPLE_DIMS, PRIVATE = 7, { shared = false }

---@class shstore.Field
---@field name string|integer
---@field kind "fixed"|"ragged"|"value"
---@field type string
---@field shape integer[] of a batch; the first entry, and a ragged field's second, are set for each
---@field count integer elements of one sample, or of one step of a ragged one
---@field bytes integer likewise
---@field pad? number
---@field lengths? string the name under which a batch has a ragged field's lengths

--- The fields by kind. The caller makes the memory of the fixed ones, and a worker the others.
---@class shstore.Fields
---@field fixed shstore.Field[]
---@field returned shstore.Field[]

---@param spec table
---@param what string
---@return integer dims
local function check_keys(spec, what)
  local dims = 0
  while spec[dims + 2] ~= nil do
    dims = dims + 1
  end
  for key in pairs(spec) do
    if key == "pad" or key == "lengths" then
      if spec[2] ~= -1 then
        check.raise("%s has %s, which needs a first dimension of -1", what, key)
      end
    elseif type(key) ~= "number" or key % 1 ~= 0 or key < 1 or key > dims + 1 then
      check.refuse(key, "a key of " .. what, 'a place in its list, "pad" or "lengths"')
    end
  end
  if dims > MOST_SAMPLE_DIMS then
    check.raise("%s has %d dimensions, and the limit is %d", what, dims, MOST_SAMPLE_DIMS)
  end
  return dims
end

---@param field shstore.Field
---@param spec table
---@param what string
---@param element shstore.Storage
local function take_ragged(field, spec, what, element)
  field.kind, field.shape[2], field.pad = "ragged", 0, spec.pad == nil and 0 or spec.pad
  field.lengths = check.optional(spec.lengths, what .. ".lengths", "string")
  if not guard.try(element.fill, element, field.pad) then
    check.refuse(field.pad, what .. ".pad", "a number that fits " .. field.type)
  end
end

---@param name string|integer
---@param spec table
---@return shstore.Field
local function check_array(name, spec)
  local what = "fields." .. name
  local dims = check_keys(spec, what)
  local is_type, element = guard.try(storage.new, spec[1], 1, PRIVATE)
  if not is_type then
    check.refuse(spec[1], what .. "'s type", 'an element type, such as "float32"')
  end
  local field = { name = name, kind = "fixed", type = element:type(), shape = { 0 }, count = 1 }
  if spec[2] == -1 then
    take_ragged(field, spec, what, element)
  end
  local least = field.kind == "ragged" and 1 or 0
  for dim = #field.shape + 1, dims + 1 do
    field.shape[dim] = check.integer(spec[dim], ("%s[%d]"):format(what, dim), least)
    field.count = field.count * spec[dim]
  end
  field.bytes = field.count * element:element_size()
  return field
end

---@param name any
---@param given any
---@return shstore.Field
local function check_field(name, given)
  local spec = type(given) == "string" and { given } or given
  if type(name) ~= "string" and type(name) ~= "number" then
    check.refuse(name, "a field's name", "a string")
  elseif given == "value" then
    return { name = name, kind = "value", type = "", shape = {}, count = 0, bytes = 0 }
  elseif type(spec) ~= "table" or type(spec[1]) ~= "string" then
    local expected = 'a type, a type and a shape such as { "float32", 28, 28 }, or "value"'
    check.refuse(given, "fields." .. name, expected)
  end
  return (check_array(name, spec))
end

---@param given any
---@return shstore.Fields?
function fields.check(given)
  if given == nil then
    return nil
  end
  local checked, lengths = { fixed = {}, returned = {} }, {}
  for name, spec in pairs(check.type(given, "fields", "table")) do
    local field = check_field(name, spec)
    table.insert(field.kind == "fixed" and checked.fixed or checked.returned, field)
    if field.lengths then
      if given[field.lengths] ~= nil or lengths[field.lengths] then
        check.raise("fields.%s.lengths is %q, a name that is taken", name, field.lengths)
      end
      lengths[field.lengths] = true
    end
  end
  return checked
end

return fields
