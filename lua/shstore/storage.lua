--- Storages: flat, typed, contiguous arrays with a shape. This puts together their native methods
--- and the ones that are in Lua so as to compile.
local atomics = require "shstore.storage.atomics"
local check = require "shstore.check"
local elements = require "shstore.storage.elements"
local ffi = require "ffi"
local hot = require "shstore.storage.hot"
local native = require "shstore.native.storage"
local scope = require "shstore.scope"

local class_of, expose = hot.class_of, require("shstore.native.hot").expose
local methods, try = native.methods, require("shstore.native.guard").try

---@alias shstore.Size integer|integer[] a count or a shape

---@class shstore.Storage
---@field [integer] number
---@operator len: integer
---@field size fun(self: shstore.Storage, dim?: integer): integer
---@field shape fun(self: shstore.Storage): integer[]
---@field type fun(self: shstore.Storage): string
---@field element_size fun(self: shstore.Storage): integer
---@field nbytes fun(self: shstore.Storage): integer
---@field device fun(self: shstore.Storage): string
---@field fill fun(self: shstore.Storage, value: number|ffi.cdata*): shstore.Storage
---@field copy fun(self, src: shstore.Storage, scale?: number, bias?: number): shstore.Storage
---@field gather fun(self, src, rows, scale?: number, bias?: number): shstore.Storage
---@field slice fun(self: shstore.Storage, first?: integer, count?: integer): shstore.Storage
---@field row fun(self: shstore.Storage, index: integer): shstore.Storage
---@field reshape fun(self: shstore.Storage, size: shstore.Size): shstore.Storage
---@field reinterpret fun(self: shstore.Storage, type: string): shstore.Storage
---@field readonly fun(self: shstore.Storage): shstore.Storage
---@field clone fun(self: shstore.Storage, options?: table): shstore.Storage
---@field new fun(self: shstore.Storage, count?: shstore.Size): shstore.Storage
---@field resize fun(self: shstore.Storage, size: shstore.Size): shstore.Storage
---@field set fun(self: shstore.Storage, other: shstore.Storage): shstore.Storage
---@field totable fun(self: shstore.Storage): number[]
---@field bytes fun(self: shstore.Storage): string
---@field data fun(self: shstore.Storage, ctype?: string|ffi.ctype*): ffi.cdata*
---@field release fun(self: shstore.Storage): shstore.Storage
---@field keep fun(self: shstore.Storage): shstore.Storage
---@field is_shared fun(self: shstore.Storage): boolean
---@field atomic_load fun(self: shstore.Storage, index: integer): integer
---@field atomic_store fun(self: shstore.Storage, index: integer, value: integer): shstore.Storage
---@field atomic_add fun(self: shstore.Storage, index: integer, amount: integer): integer
---@field wait fun(self, index: integer, old: integer, timeout?: number): true?, string?, string?
---@field notify fun(self: shstore.Storage, index: integer): shstore.Storage

for name, metatable in pairs(native.metatables) do
  metatable.__index = elements.reader(elements.access[name])
  metatable.__newindex = elements.writer(elements.access[name])
  metatable.__len = elements.length
  metatable.__eq = native.equal
  metatable.__tostring = native.tostring
end

for _, part in ipairs { hot.methods, atomics } do
  for name, method in pairs(part) do
    methods[name] = method
  end
end

require("shstore.native.access").accessors[methods.bytes] = true
methods.keep = require("shstore.native.scope").keep

--- The FFI shows whether a type is a pointer only in its printed name.
---@param ctype ffi.ctype*
---@return boolean
local function is_pointer_type(ctype)
  return tostring(ctype):find "%*" ~= nil
end

-- Parsing a declaration cannot be compiled, and may use up one of the FFI's limited type numbers.
---@type table<string|ffi.ctype*, ffi.ctype*>
local pointer_types = setmetatable({}, { __mode = "k" })

---@param ctype any
---@return ffi.ctype*
local function parse_pointer_type(ctype)
  local ok, parsed = try(ffi.typeof, ctype)
  if not ok and type(ctype) == "string" then
    check.raise("ctype %q is not a C type: %s", ctype, parsed)
  elseif not ok or not is_pointer_type(parsed) then
    check.refuse(ctype, "ctype", 'a pointer type, such as "float *"')
  end
  pointer_types[ctype] = parsed
  return parsed
end

---@param self shstore.Storage
---@param ctype? string|ffi.ctype*
---@return ffi.cdata*
function methods.data(self, ctype)
  methods.size(self) -- raises unless it is a live storage
  local pointer = assert(class_of(self)).pointer
  if ctype ~= nil then
    pointer = pointer_types[ctype] or parse_pointer_type(ctype)
  end
  local address = expose(self)
  if address == nil then
    methods.size(self) -- a finalizer has released it since
  end
  return (ffi.cast(pointer, address))
end

--- The size of an FFI array. A pointer does not say how much is behind it.
---@param pointer any
---@return integer?
local function known_bytes(pointer)
  if type(pointer) == "cdata" and tostring(ffi.typeof(pointer)):find "^[^*&]*%]>$" then
    return (ffi.sizeof(pointer))
  end
end

--- An owner that is a storage is replaced by a private view of it, since a scope, `release` or
--- `resize` could otherwise free its memory.
---@param owner any
---@return shstore.Storage?
local function hold_memory_of(owner)
  if class_of(owner) then
    local is_live, view = try(methods.slice, owner)
    return is_live and view:keep() or nil
  end
end

--- Borrows foreign memory, and keeps `owner` alive for as long as any view of it.
---@param element_type string
---@param pointer ffi.cdata*|lightuserdata
---@param size shstore.Size
---@param owner? any
---@return shstore.Storage
local function wrap(element_type, pointer, size, owner)
  local is_light = type(pointer) == "userdata" and debug.getfenv(pointer) == nil
  local ok, address = try(ffi.cast, "void *", pointer)
  if not ok or not (is_light or type(pointer) == "cdata") then
    check.refuse(pointer, "pointer", "an FFI pointer or array, or a light userdata")
  end
  local hold = hold_memory_of(owner)
  return (native.wrap(element_type, address, size, { owner, pointer, hold }, known_bytes(pointer)))
end

---@param value any
---@return boolean
local function is_storage(value)
  return class_of(value) ~= nil
end

return {
  new = hot.new,
  from = native.from,
  from_buffer = native.from_buffer,
  wrap = wrap,
  is_storage = is_storage,
  scope = scope.run,
}
