--- Storages: flat, typed, contiguous arrays with a shape. This puts together their native methods
--- and the ones that are in Lua so as to compile.
local atomics = require "shstore.storage.atomics"
local check = require "shstore.check"
local elements = require "shstore.storage.elements"
local ffi = require "ffi"
local hot = require "shstore.storage.hot"
local native = require "shstore.native.storage"
local scope = require "shstore.scope"
local shapes = require "shstore.storage.shapes"
local structs = require "shstore.struct"

local class_of, expose = hot.class_of, require("shstore.native.hot").expose
local methods, try = native.methods, require("shstore.native.guard").try

---@alias shstore.Size integer|integer[] a count or a shape

---@alias shstore.Type
---| "int8"|"uint8"|"int16"|"uint16"|"int32"|"uint32"|"int64"|"uint64"
---| "float16"|"bfloat16"|"float32"|"float64"
---| string Torch7's name for one of those, such as "float"

---@class shstore.NameOptions
---@field name? string the name by which other processes open it
---@field persist? boolean the name stays until `shstore.unlink`

---@class shstore.NewOptions: shstore.NameOptions
---@field shared? "heap"|"fd"|"name"|boolean the default is "heap"; false gives private memory
---@field zero? boolean false leaves the contents unspecified
---@field device? string "cpu" (the default), "cuda" or "cuda:N"

---@class shstore.BufferOptions: shstore.NewOptions
---@field offset? integer the first byte, from 0
---@field count? integer elements; the default is all that follow `offset`
---@field order? "native"|"little"|"big" the byte order of the source

--- A flat, typed, contiguous array with a shape. `s[i]` counts from 1, over all dimensions.
---@class shstore.Storage
---@field [integer] number
---@operator len: integer
--- The number of elements, or the length of one dimension.
---@field size fun(self, dim?: integer): integer
--- The length of each dimension, in a new table.
---@field shape fun(self): integer[]
--- The number of dimensions.
---@field dim fun(self): integer
--- The element at one index for each dimension.
---@field at fun(self, ...: integer): number
--- `s:put(i, j, ..., value)` sets the element at one index for each dimension.
---@field put fun(self, ...: number|ffi.cdata*): shstore.Storage
--- An iterator over `index, value`, with the indices of `s[i]`.
---@field ipairs fun(self): (fun(s: shstore.Storage, i: integer): integer, number), any, integer
--- The element type, such as "float32".
---@field type fun(self): shstore.Type
--- The bytes of one element.
---@field element_size fun(self): integer
--- The bytes of all the elements.
---@field nbytes fun(self): integer
--- "cpu" or "cuda:N".
---@field device fun(self): string
--- Sets every element.
---@field fill fun(self, value: number|ffi.cdata*): shstore.Storage
--- `s[i] = src[i] * scale + bias`, between any two types. Integers saturate.
---@field copy fun(self, src: shstore.Storage, scale?: number, bias?: number): shstore.Storage
--- Row `k` becomes row `rows[k]` of `src`, converted as by `copy`.
---@field gather fun(self, src, rows, scale?: number, bias?: number): shstore.Storage
--- A view of `count` steps along the first dimension, by default all from `first` on.
---@field slice fun(self, first?: integer, count?: integer): shstore.Storage
--- A view of one step along the first dimension, without that dimension.
---@field row fun(self, index: integer): shstore.Storage
--- A view of the same elements in another shape. One length may be -1, to have it worked out.
---@field reshape fun(self, size: shstore.Size): shstore.Storage
--- A view of the same bytes as another type.
---@field reinterpret fun(self, type: shstore.Type): shstore.Storage
--- A view through which no process can write.
---@field readonly fun(self): shstore.Storage
--- A writable copy with the same shape.
---@field clone fun(self, options?: shstore.NewOptions): shstore.Storage
--- A zero-filled storage of the same type and device, empty by default.
---@field new fun(self, size?: shstore.Size): shstore.Storage
--- Moves to new memory of that size, with the common prefix and then zeros.
---@field resize fun(self, size: shstore.Size): shstore.Storage
--- Makes this storage refer to the memory of `other`, with its shape.
---@field set fun(self, other: shstore.Storage): shstore.Storage
--- The elements, in a flat table.
---@field totable fun(self): number[]
--- The raw bytes, as a string.
---@field bytes fun(self): string
--- An FFI pointer to the elements, which counts from 0 and does not keep them alive. `ctype` is a
--- pointer type, or a type from `shstore.struct`.
---@field data fun(self, ctype?: string|ffi.ctype*): ffi.cdata*
--- Lets go now instead of at collection. Views and other processes are unaffected.
---@field release fun(self): shstore.Storage
--- No scope will release this storage.
---@field keep fun(self): shstore.Storage
--- Reads a 32-bit or 64-bit integer atomically.
---@field atomic_load fun(self, index: integer): integer
--- Writes a 32-bit or 64-bit integer atomically.
---@field atomic_store fun(self, index: integer, value: integer): shstore.Storage
--- Adds atomically, and gives the new value.
---@field atomic_add fun(self, index: integer, amount: integer): integer
--- Stores `new` if the element is `old`. Gives whether it did, and the value that it found.
---@field atomic_cas fun(self, index: integer, old: integer, new: integer): boolean, integer
--- Sleeps while a 32-bit element is `old`.
---@field wait fun(self, index: integer, old: integer, timeout?: number): true?, string?, string?
--- Makes all who wait on the element look at it again.
---@field notify fun(self, index: integer): shstore.Storage

for name, metatable in pairs(native.metatables) do
  metatable.__index = elements.reader(elements.access[name])
  metatable.__newindex = elements.writer(elements.access[name])
  metatable.__len = elements.length
  metatable.__eq = native.equal
  metatable.__tostring = native.tostring
end

for _, part in ipairs { hot.methods, shapes, atomics } do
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

local address_type = ffi.typeof "uintptr_t"

---@param ctype any
---@return ffi.ctype*
local function parse_pointer_type(ctype)
  local ok, parsed = try(ffi.typeof, ctype)
  if not ok and type(ctype) == "string" then
    check.raise("ctype %q is not a C type: %s", ctype, parsed)
  elseif not ok or not is_pointer_type(parsed) then
    check.refuse(ctype, "ctype", 'a pointer type, such as "float *", or from shstore.struct')
  end
  pointer_types[ctype] = parsed
  return parsed
end

---@param self shstore.Storage
---@param struct shstore.Struct
---@param address any
local function check_holds(self, struct, address)
  local bytes = methods.nbytes(self)
  if bytes % struct.size ~= 0 then
    check.raise(
      "the storage's %.0f bytes are not a whole number of structs of %d",
      bytes,
      struct.size
    )
  elseif tonumber(ffi.cast(address_type, address)) % struct.alignment ~= 0 then
    check.raise(
      "the storage does not start at a multiple of %d bytes, as the struct must",
      struct.alignment
    )
  end
end

---@param self shstore.Storage
---@param ctype? string|ffi.ctype*
---@return ffi.cdata*
function methods.data(self, ctype)
  methods.size(self) -- raises unless it is a live storage
  local pointer, struct = assert(class_of(self)).pointer, structs.of_type(ctype)
  if struct then
    pointer = struct.pointer
  elseif ctype ~= nil then
    pointer = pointer_types[ctype] or parse_pointer_type(ctype)
  end
  local address = expose(self)
  if address == nil then
    methods.size(self) -- a finalizer has released it since
  end
  if struct then
    check_holds(self, struct, address)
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
---@param element_type shstore.Type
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

--- True for a storage, even a released one.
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
  struct = structs.struct,
  version = native.version,
}
