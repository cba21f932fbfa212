--- Makes the FFI type of parsed fields, and values of it from bytes that are not trusted.
local bit = require "bit"
local ffi = require "ffi"
local parse = require "shstore.struct.parse"

local band, cast = bit.band, ffi.cast

-- A Lua state has 65,536 numbers for FFI types and fields, and never reuses one.
local MOST_NUMBERS_FOR_MESSAGES = 16384
local numbers_for_messages = 0

---@class shstore.Struct
---@field ctype ffi.ctype*
---@field pointer ffi.ctype*
---@field text string its fields, as a message has them
---@field keyword "struct"|"union"
---@field size integer
---@field alignment integer
---@field floats shstore.StructFloats[]

---@class shstore.StructFloats a field that is, or has, floating-point numbers
---@field name string
---@field count integer
---@field type string|shstore.Struct
---@field offset? integer

local declare = {}

--- By keyword and text, so that equal fields give the same type.
---@type table<string, table<string, shstore.Struct>>
local made = { struct = {}, union = {} }

--- Structs by the FFI's number for their type, and for a reference to one, which `p[i]` gives.
---@type table<integer, shstore.Struct>
declare.by_number = {}

---@param floats shstore.StructFloats[]
---@param field shstore.StructField
---@param inner string|shstore.Struct
local function add_floats(floats, field, inner)
  if not field.name then
    for _, member in ipairs(inner.floats) do
      floats[#floats + 1] = { name = member.name, count = member.count, type = member.type }
    end
  elseif inner == "float" or inner == "double" or type(inner) == "table" and inner.floats[1] then
    floats[#floats + 1] = { name = field.name, count = field.count, type = inner }
  end
end

---@param struct shstore.Struct
local function remember(struct)
  if struct.keyword == "struct" then
    declare.by_number[tonumber(struct.ctype)] = struct
    declare.by_number[tonumber(ffi.typeof("$ &", struct.ctype))] = struct
  end
  made[struct.keyword][struct.text] = struct
end

--- Names are passed as parameters, which the FFI never takes for keywords or types.
---@param body shstore.StructBody
---@return shstore.Struct
local function make(body)
  if made[body.keyword][body.text] then
    return made[body.keyword][body.text]
  end
  local lines, parameters, floats = {}, {}, {}
  for i, field in ipairs(body) do
    local inner = field.type --[[@as any]]
    inner = type(inner) == "table" and make(inner) or inner
    parameters[#parameters + 1] = type(inner) == "table" and inner.ctype or ffi.typeof(inner)
    parameters[#parameters + 1] = field.name
    local dims = field.dims[1] and "[" .. table.concat(field.dims, "][") .. "]" or ""
    lines[i] = (field.name and "$ $" or "$") .. dims .. (field.bits and ":" .. field.bits or "")
    add_floats(floats, field, inner)
  end
  local source = ("%s { %s; }"):format(body.keyword, table.concat(lines, "; "))
  local ctype = ffi.typeof(source, unpack(parameters))
  for _, member in ipairs(floats) do
    member.offset = ffi.offsetof(ctype, member.name)
  end
  local struct = {
    ctype = ctype,
    pointer = ffi.typeof("$ *", ctype),
    text = body.text,
    keyword = body.keyword,
    size = ffi.sizeof(ctype),
    alignment = ffi.alignof(ctype),
    floats = floats,
  }
  remember(struct)
  return struct
end

---@param fields string
---@return shstore.Struct
function declare.struct(fields)
  return made.struct[fields] or make(parse(fields))
end

--- At most this many type numbers are taken by a body: one for each field and each dimension, and
--- three for each struct.
---@param body shstore.StructBody
---@return integer
local function count_numbers(body)
  local _, dims = body.text:gsub("%[", "")
  local _, nested = body.text:gsub("{", "")
  return body.field_count + dims + 3 * (nested + 1)
end

--- As `declare.struct`, for the text of a message.
---@param text string
---@return shstore.Struct
function declare.received(text)
  if made.struct[text] then
    return made.struct[text]
  end
  local body = parse(text)
  if body.text ~= text then
    error("a struct's fields are not written as shstore writes them", 0)
  end
  local total = numbers_for_messages + count_numbers(body)
  if total > MOST_NUMBERS_FOR_MESSAGES then
    error("messages have declared too many structs: declare this one with shstore.struct", 0)
  end
  numbers_for_messages = total
  return (make(body))
end

local byte_pointer, word_pointer = ffi.typeof "uint8_t *", ffi.typeof "int32_t *"

--- LuaJIT keeps its other values inside NaNs, and the FFI loads a NaN as it is, so an unusual one
--- could come out as a wild pointer. Each is replaced by the usual NaN.
---@param struct shstore.Struct
---@param base ffi.cdata*
local function replace_nans(struct, base)
  for _, field in ipairs(struct.floats) do
    local inner, words = field.type, cast(word_pointer, base + field.offset)
    for i = 0, field.count - 1 do
      if inner == "float" then
        words[i] = band(words[i], 0x7fffffff) > 0x7f800000 and 0x7fc00000 or words[i]
      elseif inner ~= "double" then
        replace_nans(inner --[[@as shstore.Struct]], base + field.offset + i * inner.size)
      elseif band(words[2 * i + 1], 0x7fffffff) > 0x7ff00000 then
        words[2 * i], words[2 * i + 1] = 0, 0x7ff80000
      end
    end
  end
end

---@param struct shstore.Struct
---@param bytes string of its size
---@return ffi.cdata*
function declare.value(struct, bytes)
  local value = ffi.new(struct.ctype)
  ffi.copy(value, bytes, struct.size)
  replace_nans(struct, cast(byte_pointer, value))
  return value
end

return declare
