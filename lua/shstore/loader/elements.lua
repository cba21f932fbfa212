--- Writing a number, a list, a string or a storage where elements of a given shape belong.
local ffi = require "ffi"
local native = require "shstore.native.loader"
local storage = require "shstore.storage"

local copy_at, is_storage, type = native.copy_at, storage.is_storage, type

local elements = {}

local BYTE_TYPES = { int8 = true, uint8 = true }

---@param value any
---@return boolean
local function is_number(value)
  return type(value) == "number" or type(value) == "cdata"
end

--- Dimensions of 1 are left out, as they do not change the order of the elements.
---@param shape integer[]
---@param first integer
---@return string
local function describe_shape(shape, first)
  local sizes = {}
  for dim = first, #shape do
    sizes[#sizes + 1] = shape[dim] ~= 1 and shape[dim] or nil
  end
  return #sizes > 0 and table.concat(sizes, " x ") or "1"
end

---@param got string|integer
---@param shape integer[]
---@param dim integer
local function refuse_shape(got, shape, dim)
  error(("got %s values where %s belong"):format(got, describe_shape(shape, dim)), 0)
end

---@param value any
local function refuse_type(value)
  local got = type(value) == "table" and "a table that is not a list" or type(value)
  error("expected a number, a list or a storage, got " .. got, 0)
end

---@param value any
---@return boolean
local function is_list(value)
  return type(value) == "table" and (value[1] ~= nil or next(value) == nil)
end

--- How many steps of `step` elements a value has, if its shape is right.
---@param value any
---@param step integer
---@return integer
function elements.count_steps(value, step)
  if is_number(value) then
    return 1
  elseif is_list(value) and not is_number(value[1]) then
    return #value
  elseif not (is_storage(value) or type(value) == "string" or is_list(value)) then
    refuse_type(value)
  end
  return (math.ceil(#value / step))
end

---@param to shstore.Storage
---@param skipped integer
---@param value shstore.Storage
---@param shape integer[]
---@param dim integer
---@param count integer
local function write_storage(to, skipped, value, shape, dim, count)
  if #value ~= count or value:size(1) ~= count then
    local got = describe_shape(value:shape(), 1)
    if got ~= describe_shape(shape, dim) then
      refuse_shape(got, shape, dim)
    end
  end
  if not copy_at(to, skipped, value) then
    to:reshape(#to):slice(skipped + 1, count):copy(value)
  end
end

--- Writes the `count` elements after the first `skipped` of `to`. The value is flat, or has the
--- shape that `shape` has from `dim` on.
---@param to shstore.Storage
---@param skipped integer
---@param value any
---@param shape integer[]
---@param dim integer
---@param count integer
function elements.write(to, skipped, value, shape, dim, count)
  if is_number(value) then
    if count ~= 1 then
      refuse_shape(1, shape, dim)
    end
    to[skipped + 1] = value
  elseif is_storage(value) then
    write_storage(to, skipped, value, shape, dim, count)
  elseif not is_list(value) and not (type(value) == "string" and BYTE_TYPES[to:type()]) then
    refuse_type(value)
  elseif #value == count and type(value) == "string" then
    ffi.copy(to:data() + skipped, value, count)
  elseif #value == count and (count == 0 or is_number(value[1])) then
    for i = 1, count do
      to[skipped + i] = value[i]
    end
  elseif #value == shape[dim] and type(value) == "table" then
    local step = count / #value
    for i = 1, #value do
      elements.write(to, skipped + (i - 1) * step, value[i], shape, dim + 1, step)
    end
  else
    refuse_shape(#value, shape, dim)
  end
end

return elements
