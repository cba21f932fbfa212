--- The methods that loops call most, in a form that LuaJIT compiles into the loop. A call to a C
--- function would end the trace. Each does the common case through the FFI, and leaves the rest,
--- errors included, to the native method of the same name.
local elements = require "shstore.storage.elements"
local ffi = require "ffi"
local hot = require "shstore.native.hot"
local native = require "shstore.native.storage"
local scope = require "shstore.scope"

local cast, getmetatable, tonumber, type = ffi.cast, getmetatable, tonumber, type
local enlist, fields_of = scope.enlist, elements.fields_of

local MAX_DIMS = 8

---@class shstore.Class what the storages of one element type share
---@field name string
---@field element_size integer
---@field pointer ffi.ctype*
---@field metatable table
---@field blanks any[] userdata that are waiting to become views, and at index 0 their number

---@type table<table, shstore.Class>
local classes = {}

for name, metatable in pairs(native.metatables) do
  local access = elements.access[name]
  classes[metatable] = {
    name = name,
    element_size = access.size,
    pointer = access.pointer,
    metatable = metatable,
    blanks = { [0] = 0 },
  }
end

--- Nil for anything but a storage, live or released.
---@param value any
---@return shstore.Class?
local function class_of(value)
  if type(value) == "userdata" then
    return classes[getmetatable(value)]
  end
end

--- The class and count of a storage that is live and not empty.
---@param value any
---@return shstore.Class?, integer?
local function inspect(value)
  local class = class_of(value)
  if class then
    local fields = cast(fields_of, value) --[[@as table]]
    local count = tonumber(fields.count)
    if count > 0 then
      return class, count
    end
  end
end

--- Gives false if a finalizer took it first.
---@param class shstore.Class
---@return shstore.Storage|false
local function take_blank(class)
  local blanks = class.blanks
  local count = blanks[0]
  if count == 0 then
    blanks = hot.blanks(class.metatable)
    count = blanks[0]
    class.blanks = blanks
  end
  local blank = blanks[count]
  blanks[count], blanks[0] = false, count - 1
  return blank
end

local general = {}
for name, method in pairs(native.methods) do
  general[name] = method
end

local methods = {}

function methods.size(self, dim)
  local class, count = inspect(self)
  if class and dim == nil then
    return count
  elseif class and type(dim) == "number" and dim >= 1 and dim <= MAX_DIMS and dim % 1 == 0 then
    local layout = cast(fields_of, self) --[[@as table]]
      .layout
    local length = tonumber(layout.shape[dim - 1])
    if length > 0 and dim <= layout.dims then
      return length
    end
  end
  return (general.size(self, dim))
end

function methods.type(self)
  local class = inspect(self)
  return class and class.name or general.type(self)
end

function methods.element_size(self)
  local class = inspect(self)
  return class and class.element_size or general.element_size(self)
end

function methods.nbytes(self)
  local class, count = inspect(self)
  return class and count * class.element_size or general.nbytes(self)
end

function methods.fill(self, value)
  if class_of(self) and type(value) == "number" and hot.fill(self, value) then
    return self
  end
  return (general.fill(self, value))
end

---@param value any
---@return boolean
local function is_optional_number(value)
  return value == nil or type(value) == "number"
end

function methods.copy(self, source, scale, bias)
  if class_of(self) and class_of(source) then
    if scale == nil and bias == nil then
      if hot.copy(self, source) then
        return self
      end
    elseif is_optional_number(scale) and is_optional_number(bias) then
      if hot.copy_scaled(self, source, scale or 1, bias or 0) then
        return self
      end
    end
  end
  return (general.copy(self, source, scale, bias))
end

function methods.row(self, index)
  local class = class_of(self)
  if class and type(index) == "number" then
    local view = take_blank(class)
    if view and hot.row(view, self, index) then
      enlist(view)
      return view
    end
  end
  return (general.row(self, index))
end

function methods.slice(self, first, count)
  local class = class_of(self)
  if class and type(first) == "number" and type(count) == "number" then
    local view = take_blank(class)
    if view and hot.slice(view, self, first, count) then
      enlist(view)
      return view
    end
  end
  return (general.slice(self, first, count))
end

return { methods = methods, class_of = class_of }
