--- The methods that loops call most, in a form that LuaJIT compiles into the loop. A call to a C
--- function would end the trace. Each does the common case through the FFI, and leaves the rest,
--- errors included, to the native method of the same name.
local barrier = require "shstore.luajit.barrier"
local check = require "shstore.check"
local elements = require "shstore.storage.elements"
local ffi = require "ffi"
local hot = require "shstore.native.hot"
local jit = require "jit"
local native = require "shstore.native.storage"
local scope = require "shstore.scope"
local structs = require "shstore.struct"

local cast, getmetatable, next, tonumber, type = ffi.cast, getmetatable, next, tonumber, type
local enlist, fields_of = scope.enlist, elements.fields_of

local MAX_DIMS = 8
-- Making a userdata ends a trace, so empty ones, blanks, are made ahead, up to this many at a time.
local MOST_BLANKS = 64

---@class shstore.Class what the storages of one element type share
---@field name string
---@field element_size integer
---@field pointer ffi.ctype*
---@field load function as in `shstore.Access`
---@field store function
---@field metatable table
---@field spent? table the same without a finalizer, for storages that have been released
---@field blanks any[] weakly: userdata made ahead, and at 0 how many of them are still unused
---@field blanks_made integer at the last refill

---@type table<table, shstore.Class>
local classes = {}
---@type table<string, shstore.Class>
local class_named = {}

for name, metatable in pairs(native.metatables) do
  local access = elements.access[name]
  classes[metatable] = {
    name = name,
    element_size = access.size,
    pointer = access.pointer,
    load = access.load,
    store = access.store,
    metatable = metatable,
    blanks = setmetatable({ [0] = 0 }, { __mode = "v" }),
    blanks_made = 0,
  }
  class_named[name] = classes[metatable]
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

---@param class shstore.Class
---@return table
local function make_spent_metatable(class)
  local spent = {}
  for key, value in pairs(class.metatable) do
    spent[key] = key ~= "__gc" and value or nil
  end
  classes[spent] = class
  class.spent = spent
  return spent
end

--- Makes twice as many blanks as were used of the last batch. Unused ones are lost at each
--- collection.
---@param class shstore.Class
---@return integer count
local function refill(class)
  local count = math.min(math.max(2 * (class.blanks_made - class.blanks[0]), 1), MOST_BLANKS)
  hot.refill(class.name, class.blanks, count, class.spent or make_spent_metatable(class))
  class.blanks_made = count
  return count
end
-- Never compiled: a trace recorded while this rare call ran would stay split in two at it.
jit.off(refill)

--- Gives nil if the collector has just freed the blank.
---@param class shstore.Class
---@return shstore.Storage?
local function take_blank(class)
  local blanks = class.blanks
  local count = blanks[0]
  if count == 0 or blanks[count] == nil then
    count = refill(class)
  end
  blanks[0] = count - 1
  return blanks[count]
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
  barrier()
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
  barrier()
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

function methods.release(self)
  barrier()
  if class_of(self) and hot.release(self) then
    return self
  end
  return (general.release(self))
end

--- The option `zero`; nil if there are others.
---@param options any
---@return boolean?
local function zero_option(options)
  if options == nil then
    return true
  elseif type(options) == "table" and getmetatable(options) == nil then
    local key, zero = next(options)
    if key == "zero" and type(zero) == "boolean" and next(options, key) == nil then
      return zero
    end
  end
end

--- The number of dimensions and then four lengths, for a count or a shape that has no more.
---@param size any
---@return integer?, any, any, any, any
local function short_shape(size)
  if type(size) == "number" then
    return 1, size, 0, 0, 0
  elseif type(size) ~= "table" or getmetatable(size) ~= nil then
    return nil
  end
  local dims, a, b, c, d = #size, size[1], size[2], size[3], size[4]
  local is_short = dims >= 1 and dims <= 4 and next(size, dims) == nil
  b, c, d = dims < 2 and 0 or b, dims < 3 and 0 or c, dims < 4 and 0 or d
  if is_short and type(a) == "number" and type(b) == "number" then
    return type(c) == "number" and type(d) == "number" and dims or nil, a, b, c, d
  end
end

---@param ctype any
---@param count any
---@return integer[]
local function shape_of_structs(ctype, count)
  local struct = structs.of_type(ctype)
  if not struct then
    check.refuse(ctype, "type", "the name of an element type, or from shstore.struct")
  end
  count = type(count) == "cdata" and tonumber(count) or count
  return { check.integer(count, "n", 0), assert(struct).size }
end

--- A zero-filled storage, in shared memory unless the options say otherwise. For a type from
--- `shstore.struct`, `size` counts structs, and the storage has a row of bytes for each.
---@param element_type shstore.Type|ffi.ctype*
---@param size shstore.Size
---@param options? shstore.NewOptions
---@return shstore.Storage
---@return string? message when the first result is nil, for a name that is taken
---@return string? code
local function new(element_type, size, options)
  if type(element_type) == "cdata" then
    element_type, size = "uint8", shape_of_structs(element_type, size)
  end
  local class, zero = class_named[element_type], zero_option(options)
  if class and zero ~= nil then
    local dims, a, b, c, d = short_shape(size)
    local storage = dims and take_blank(class)
    if storage and hot.create(storage, zero, dims, a, b, c, d) then
      enlist(storage)
      return storage
    end
  end
  local storage, message, code = native.new(element_type, size, options)
  if storage then
    return storage
  end
  return storage, message, code
end

return { methods = methods, class_of = class_of, new = new }
