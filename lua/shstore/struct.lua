--- Structs: FFI types that have no pointers, so that they and their values can be sent.
local check = require "shstore.check"
local ffi = require "ffi"
local registry = require "shstore.serializer.registry"
local try = require("shstore.native.guard").try

local require, tonumber, type, typeof = require, tonumber, type, ffi.typeof

--- Calling it makes a value, from its fields in order or from a table of them.
---@class shstore.StructType: ffi.ctype*
---@overload fun(...): any

local structs = {}

-- Most programs have no struct, so the parser is loaded for the first.
local declare

local function load_declare()
  declare = declare or require "shstore.struct.declare"
  return declare
end

--- An FFI type for `struct { fields }`, which may have no pointers. It and its values can be sent,
--- and `shstore.new(struct, n)` makes a storage of them.
---@param fields string such as "float x, y; int32_t id;"
---@return shstore.StructType
function structs.struct(fields)
  local ok, made = try(load_declare().struct, check.type(fields, "fields", "string"))
  if not ok then
    check.raise("fields: %s", made)
  end
  return made.ctype --[[@as shstore.StructType]]
end

--- The struct that `value` is, or is a value of, and whether it is the type.
---@param value any
---@return shstore.Struct?
---@return boolean?
local function find(value)
  if declare and type(value) == "cdata" then
    local struct = declare.by_number[tonumber(typeof(value))]
    return struct, struct and tonumber(value) ~= nil
  end
end

--- Nil for anything but a type that `shstore.struct` gave.
---@param ctype any
---@return shstore.Struct?
function structs.of_type(ctype)
  local struct, is_type = find(ctype)
  return is_type and struct or nil
end

--- A type is sent as its fields, and a value as its type and its bytes.
local function pack(value)
  local struct, is_type = find(value)
  return struct and (is_type and struct.text or { struct.ctype, ffi.string(value, struct.size) })
end

local function create(head)
  if type(head) == "string" then
    return load_declare().received(head).ctype
  end
  local struct = type(head) == "table" and structs.of_type(rawget(head, 1))
  local bytes = struct and rawget(head, 2)
  if not struct or type(bytes) ~= "string" or #bytes ~= struct.size then
    error("a struct's value is not a type and that many bytes", 0)
  end
  return (declare.value(struct, bytes))
end

registry.extend("shstore.struct", { pack = pack, create = create })

return structs
