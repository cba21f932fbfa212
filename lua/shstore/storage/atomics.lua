--- The atomic methods of storages, written so that LuaJIT compiles them into the caller's loop.
local barrier = require "shstore.luajit.barrier"
local ffi = require "ffi"
local native = require "shstore.native.atomics"
local metatables = require("shstore.native.storage").metatables

local cast, istype = ffi.cast, ffi.istype
local getmetatable, tonumber, type = getmetatable, tonumber, type
local check_index, was_refused = native.check_index, native.ffi.was_refused
local READ, WRITE = native.READ, native.WRITE
local load, store, add, cas = native.ffi.load, native.ffi.store, native.ffi.add, native.ffi.cas

local int64, uint64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"
local INT64_ID, UINT64_ID = tonumber(int64), tonumber(uint64)
local EXACT = 2 ^ 53
local REFUSED = cast(int64, native.REFUSED)

---@class shstore.AtomicType
---@field name string
---@field below number numbers between this and `above` need no further check
---@field above number
---@field boxed? ffi.ctype* nor does cdata of this type

---@type table<table, shstore.AtomicType>
local types = {
  [metatables.int32] = { name = "int32", below = -2 ^ 31 - 1, above = 2 ^ 31 },
  [metatables.uint32] = { name = "uint32", below = -1, above = 2 ^ 32 },
  [metatables.int64] = { name = "int64", below = -2 ^ 63, above = 2 ^ 63, boxed = int64 },
  [metatables.uint64] = { name = "uint64", below = -1, above = 2 ^ 63, boxed = uint64 },
}
local signed, unsigned = types[metatables.int64], types[metatables.uint64]

---@return shstore.AtomicType
---@return integer index
local function locate(self, i, use)
  barrier() -- so that earlier reads are made before the operation
  local element = type(self) == "userdata" and types[getmetatable(self)]
  if element and type(i) == "number" then
    return element, i
  end
  i = check_index(self, i, use)
  return types[getmetatable(self)], i
end

--- `istype` is also true of the ctype itself, which converts to its id. So a value that equals the
--- id is left to the native check.
---@param boxed ffi.ctype*
---@param value any
---@return boolean
local function is_boxed(boxed, value)
  return istype(boxed, value)
    and tonumber(value) ~= (rawequal(boxed, int64) and INT64_ID or UINT64_ID)
end

---@param element shstore.AtomicType
---@param what string
---@return ffi.cdata* bits an int64
local function operand(element, value, what)
  local is_usual
  if type(value) == "number" then
    is_usual = value > element.below and value < element.above
  else
    is_usual = element.boxed and is_boxed(element.boxed, value)
  end
  return (cast(int64, is_usual and value or native.check_operand(value, what, element.name)))
end

---@param element shstore.AtomicType
---@param bits ffi.cdata* an int64
---@return number|ffi.cdata*
local function result(element, bits)
  local value = element == unsigned and cast(uint64, bits) or bits
  local number = tonumber(value)
  return number > -EXACT and number < EXACT and number or value
end

-- When an operation refuses, `check_index` raises the reason. It returns only if a finalizer has
-- made the storage usable again meanwhile.
local atomics = { wait = native.wait, notify = native.notify }

---@param i integer
---@return number|ffi.cdata*
function atomics:atomic_load(i)
  local element, index = locate(self, i, READ)
  local bits = load(self, index)
  if bits == REFUSED and was_refused(self) then
    return (atomics.atomic_load(self, check_index(self, index, READ)))
  end
  return (result(element, bits))
end

---@param i integer
---@param value number|ffi.cdata*
---@return shstore.Storage self
function atomics:atomic_store(i, value)
  local element, index = locate(self, i, WRITE)
  if not store(self, index, operand(element, value, "value")) then
    atomics.atomic_store(self, check_index(self, index, WRITE), value)
  end
  return self
end

--- Wraps around. Any 64-bit amount goes with any type, so an unsigned element can count down.
---@param i integer
---@param amount number|ffi.cdata*
---@return number|ffi.cdata* sum
function atomics:atomic_add(i, amount)
  local element, index = locate(self, i, WRITE)
  local is_huge = istype(uint64, amount) or type(amount) == "number" and amount >= signed.above
  local bits = operand(is_huge and unsigned or signed, amount, "amount")
  local sum = add(self, index, bits)
  if sum == REFUSED and was_refused(self) then
    return (atomics.atomic_add(self, check_index(self, index, WRITE), amount))
  end
  return (result(element, sum))
end

---@param i integer
---@param old number|ffi.cdata*
---@param new number|ffi.cdata*
---@return boolean swapped
---@return number|ffi.cdata* found
function atomics:atomic_cas(i, old, new)
  local element, index = locate(self, i, WRITE)
  local expected = operand(element, old, "old")
  local found = cas(self, index, expected, operand(element, new, "new"))
  if found == REFUSED and was_refused(self) then
    return atomics.atomic_cas(self, check_index(self, index, WRITE), old, new)
  end
  return found == expected, (result(element, found))
end

return atomics
