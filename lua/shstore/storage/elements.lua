--- `s[i]`, `s[i] = v` and `#s`, written so that LuaJIT compiles them into the caller's loop.
---
--- Each has a fast path for a live host storage and an index in range, and leaves all else, errors
--- included, to the native module. Results of builtins are returned in parentheses: a metamethod
--- that ends in a tail call to one cannot be compiled.
---
--- A finalizer can release or resize the storage between any two instructions. Its memory is then
--- held back until the access has seen that: csrc/lua/base/access.c says how.
local barrier = require "shstore.luajit.barrier"
local bit = require "bit"
local ffi = require "ffi"
local guard = require "shstore.native.access"
local hot = require "shstore.native.hot"
local native = require "shstore.native.storage"

local band, cast, floor, istype = bit.band, ffi.cast, math.floor, ffi.istype
local tonumber, type = tonumber, type
local methods, get, put = native.methods, native.get, native.put
local held_back = guard.held_back

local elements = {}

-- The leading fields of shs_storage and shs_memory. The native module asserts their offsets.
local fields_of = ffi.typeof [[
  struct {
    struct { char *base; int device, flags; } *memory;
    int64_t offset, count;
    bool readonly;
    struct { uint8_t content, type, dims; int64_t shape[8]; } layout;
  } *
]]
elements.fields_of = fields_of

local HOST, UNZEROED = -1, 32
local EXACT = 2 ^ 53
local NAN, LEAST = 0 / 0, -math.huge

--- The address of the first element, if there are at least `count` and host code can reach them.
--- A released storage has a count of 0.
---@param fields table
---@param count integer
---@return ffi.cdata*?
local function host_data(fields, count)
  local memory = fields.memory -- first, since it is not null if the count is still positive
  if count <= tonumber(fields.count) and memory.device == HOST then
    local data = memory.base + fields.offset
    if band(memory.flags, UNZEROED) == 0 and not held_back.any then
      return data
    end
  end
end
elements.host_data = host_data

--- The same, if `i` is one of the elements.
---@param fields table
---@param i any
---@return ffi.cdata*?
local function locate(fields, i)
  if type(i) == "number" and i >= 1 and floor(i) == i then
    return (host_data(fields, i))
  end
end

-- The compiler may put off a read until its value is first used, even past an FFI call that changes
-- the element. So each `load` uses its value at once, in a conversion or a test that always passes.

---@class shstore.Access how the elements of one type are read and written
---@field size integer
---@field pointer ffi.ctype*
---@field load fun(data: ffi.cdata*, at: integer): any
---@field store fun(data: ffi.cdata*, at: integer, value: any): boolean false if it cannot

---@param ctype string
---@param min number
---@param max number
---@return shstore.Access
local function integer_access(ctype, min, max)
  local pointer = ffi.typeof(ctype .. " *")
  local below, above = min - 1, max + 1
  return {
    size = assert(ffi.sizeof(ctype)),
    pointer = pointer,
    load = function(data, at)
      local value = cast(pointer, data)[at]
      return value >= min and value or min
    end,
    store = function(data, at, value)
      if type(value) == "number" and value > below and value < above then
        cast(pointer, data)[at] = value
        return true
      end
      return false
    end,
  }
end

---@param ctype string
---@param min number
---@return shstore.Access
local function wide_integer_access(ctype, min)
  local access = integer_access(ctype, min, EXACT)
  local pointer, boxed, store_number = access.pointer, ffi.typeof(ctype), access.store
  local ctype_id = tonumber(boxed) -- `istype` is also true of the ctype itself, which reads as this
  function access.load(data, at)
    local value = cast(pointer, data)[at]
    local number = tonumber(value)
    return number > -EXACT and number < EXACT and number or value
  end
  function access.store(data, at, value)
    if type(value) == "cdata" and istype(boxed, value) and tonumber(value) ~= ctype_id then
      cast(pointer, data)[at] = value
      return true
    end
    return store_number(data, at, value)
  end
  return access
end

-- LuaJIT keeps its other values inside NaNs, and the FFI loads a NaN as it is. So floats are looked
-- at as bits first: an unusual NaN would otherwise come out as nil, or as a wild pointer.

---@param ctype string
---@param words string a struct laid over an element, whose `high` has the sign and the exponent
---@param infinity integer `high` of infinity
---@return shstore.Access
local function float_access(ctype, words, infinity)
  local pointer, words_pointer = ffi.typeof(ctype .. " *"), ffi.typeof(words .. " *")
  local is_converted = ctype ~= "double"
  return {
    size = assert(ffi.sizeof(ctype)),
    pointer = pointer,
    load = function(data, at)
      if band(cast(words_pointer, data)[at].high, 0x7fffffff) > infinity then
        return NAN
      end
      local value = cast(pointer, data)[at]
      return (is_converted or value >= LEAST) and value or NAN
    end,
    store = function(data, at, value)
      if type(value) == "number" then
        cast(pointer, data)[at] = value
        return true
      end
      return false
    end,
  }
end

---@param name string
---@param infinity integer its bits
---@return shstore.Access
local function half_access(name, infinity)
  local pointer = ffi.typeof "uint16_t *"
  local widen = hot["shs_" .. name .. "_to_double"]
  local narrow = hot["shs_" .. name .. "_from_double"]
  return {
    size = 2,
    pointer = pointer,
    load = function(data, at)
      local bits = cast(pointer, data)[at]
      return band(bits, 0x7fff) > infinity and NAN or widen(bits)
    end,
    store = function(data, at, value)
      if type(value) == "number" then
        cast(pointer, data)[at] = narrow(value)
        return true
      end
      return false
    end,
  }
end

---@type table<string, shstore.Access>
elements.access = {
  int8 = integer_access("int8_t", -2 ^ 7, 2 ^ 7 - 1),
  uint8 = integer_access("uint8_t", 0, 2 ^ 8 - 1),
  int16 = integer_access("int16_t", -2 ^ 15, 2 ^ 15 - 1),
  uint16 = integer_access("uint16_t", 0, 2 ^ 16 - 1),
  int32 = integer_access("int32_t", -2 ^ 31, 2 ^ 31 - 1),
  uint32 = integer_access("uint32_t", 0, 2 ^ 32 - 1),
  int64 = wide_integer_access("int64_t", -EXACT),
  uint64 = wide_integer_access("uint64_t", 0),
  float16 = half_access("float16", 0x7c00),
  bfloat16 = half_access("bfloat16", 0x7f80),
  float32 = float_access("float", "struct { int32_t high; }", 0x7f800000),
  float64 = float_access("double", "struct { int32_t low, high; }", 0x7ff00000),
}

---@param access shstore.Access
---@return function
function elements.reader(access)
  local load = access.load
  local function read(self, i)
    if type(i) == "string" then
      return methods[i]
    end
    local data = locate(cast(fields_of, self) --[[@as table]], i)
    if data then
      local value = load(data, i - 1)
      if not held_back.any then
        return value
      end
    end
    return (get(self, i))
  end
  guard.accessors[read] = true
  return read
end

---@param access shstore.Access
---@return function
function elements.writer(access)
  local store = access.store
  local function write(self, i, value)
    local fields = cast(fields_of, self) --[[@as table]]
    local data = locate(fields, i)
    if data and not fields.readonly and store(data, i - 1, value) then
      barrier() -- another view may have read the old value as another type
      if not held_back.any then
        return
      end
    end
    put(self, i, value)
  end
  guard.accessors[write] = true
  return write
end

local size = methods.size

---@param self shstore.Storage
---@return integer
function elements.length(self)
  local fields = cast(fields_of, self) --[[@as table]]
  local count = tonumber(fields.count)
  return count > 0 and count or size(self)
end

return elements
