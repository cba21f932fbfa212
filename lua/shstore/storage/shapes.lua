--- The methods that go by a storage's shape. `at` and `put` are element accesses, and follow the
--- rules of elements.lua.
local barrier = require "shstore.luajit.barrier"
local class_of = require("shstore.storage.hot").class_of
local elements = require "shstore.storage.elements"
local ffi = require "ffi"
local guard = require "shstore.native.access"
local native = require "shstore.native.storage"

local cast, floor, select, tonumber, type = ffi.cast, math.floor, select, tonumber, type
local fields_of, host_data = elements.fields_of, elements.host_data
local held_back = guard.held_back
local general = native.methods
local general_at, general_put = general.at, general.put

local methods = {}

--- Takes one more index into an offset. Gives nil if it is not in range.
---@param offset integer?
---@param length ffi.cdata*
---@param index any
---@return integer?
local function step(offset, length, index)
  local last = tonumber(length)
  if
    offset
    and type(index) == "number"
    and index >= 1
    and index <= last
    and floor(index) == index
  then
    return offset * last + (index - 1)
  end
end

--- The element's place from 0. A loop over the dimensions would keep the caller's loop from being
--- compiled.
---@param layout table
---@param dims integer how many indices there are
---@return integer?
local function offset_of(layout, dims, a, b, c, d, e, f, g, h)
  local shape = layout.shape
  local offset = dims == layout.dims and step(0, shape[0], a) or nil
  offset = dims < 2 and offset or step(offset, shape[1], b)
  if dims > 2 then
    offset = step(offset, shape[2], c)
    offset = dims < 4 and offset or step(offset, shape[3], d)
  end
  if dims > 4 then
    offset = step(offset, shape[4], e)
    offset = dims < 6 and offset or step(offset, shape[5], f)
    offset = dims < 7 and offset or step(offset, shape[6], g)
    offset = dims < 8 and offset or step(offset, shape[7], h)
  end
  return offset
end

function methods.at(self, ...)
  local class = class_of(self)
  if class then
    local fields = cast(fields_of, self) --[[@as table]]
    local offset = offset_of(fields.layout, select("#", ...), ...)
    local data = offset and host_data(fields, 1)
    if data then
      local value = class.load(data, offset)
      if not held_back.any then
        return value
      end
    end
  end
  return (general_at(self, ...))
end

function methods.put(self, ...)
  local class, count = class_of(self), select("#", ...)
  if class then
    local fields = cast(fields_of, self) --[[@as table]]
    local offset = offset_of(fields.layout, count - 1, ...)
    local data = offset and host_data(fields, 1)
    if data and not fields.readonly and class.store(data, offset, (select(count, ...))) then
      barrier()
      if not held_back.any then
        return self
      end
    end
  end
  return (general_put(self, ...))
end

guard.accessors[methods.at], guard.accessors[methods.put] = true, true

function methods.dim(self)
  general.size(self) -- raises unless it is a live storage
  return cast(fields_of, self) --[[@as table]]
    .layout
    .dims
end

---@param self shstore.Storage
---@param index integer
---@return integer?, number?
local function next_element(self, index)
  if index < #self then
    return index + 1, self[index + 1]
  end
end

function methods.ipairs(self)
  general.size(self)
  return next_element, self, 0
end

return methods
