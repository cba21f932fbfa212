--- Storages: flat, typed, contiguous arrays with a shape.
local check = require "shstore.check"
local elements = require "shstore.elements"
local ffi = require "ffi"
local native = require "shstore.native.storage"

local methods = native.methods

---@type table<table, shstore.Access>
local access_by_metatable = {}

for name, metatable in pairs(native.metatables) do
  local access = elements.access[name]
  access_by_metatable[metatable] = access
  metatable.__index = elements.reader(access)
  metatable.__newindex = elements.writer(access)
  metatable.__len = elements.length
  metatable.__eq = native.equal
  metatable.__tostring = native.tostring
end

---@param value any
---@return boolean
local function is_storage(value)
  return type(value) == "userdata" and access_by_metatable[getmetatable(value)] ~= nil
end

function methods.data(self, ctype)
  methods.size(self)
  local address = native.ffi.expose(self)
  if ctype == nil then
    return ffi.cast(access_by_metatable[getmetatable(self)].pointer, address)
  end
  local ok, pointer = pcall(ffi.cast, ctype, address)
  if not ok then
    check.raise("ctype is not a pointer type: %s", pointer)
  end
  return pointer
end

local function wrap(element_type, pointer, size, owner)
  local ok, address = pcall(ffi.cast, "void *", pointer)
  if not ok or (type(pointer) ~= "cdata" and type(pointer) ~= "userdata") then
    check.refuse(pointer, "pointer", "an FFI pointer or array, or a light userdata")
  end
  return native.wrap(element_type, address, size, { owner, pointer })
end

return {
  new = native.new,
  from = native.from,
  from_buffer = native.from_buffer,
  wrap = wrap,
  is_storage = is_storage,
}
