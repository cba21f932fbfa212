--- Reads and rearranges the outside of a LuaJIT bytecode dump. A dump is a header, prototypes with
--- children before their parent, and a zero. No instruction is ever looked at.
local bit = require "bit"
local guard = require "shstore.native.guard"

local bytecode = {}

local SIGNATURE_BYTES = 4
local IS_STRIPPED = 0x02
-- In a prototype's flags: it has had so many closures that traces will not specialise to one.
local IS_POLYMORPHIC = 0x60
-- In the high byte of an upvalue's descriptor.
local IS_PARENTS_LOCAL, IS_CONSTANT = 0x80, 0x40

---@return integer value
---@return integer next_position
local function read_varint(dump, position)
  local value, scale = 0, 1
  repeat
    local byte = dump:byte(position)
    value, scale, position = value + byte % 128 * scale, scale * 128, position + 1
  until byte < 128
  return value, position
end

--- For each prototype, where it starts and where its flags are. The last is the function's own.
---@param dump string
---@return { start: integer, flags: integer }[]
local function find_prototypes(dump)
  local flags, position = read_varint(dump, SIGNATURE_BYTES + 1)
  assert(bit.band(flags, IS_STRIPPED) == 0)
  local name_length, name = read_varint(dump, position)
  local prototypes, start = {}, name + name_length
  repeat
    local length, fields = read_varint(dump, start)
    prototypes[#prototypes + 1] = { start = start, flags = fields }
    start = fields + length
  until start == #dump
  return prototypes
end

---@return integer position where the descriptors of the prototype's upvalues start
---@return integer count
local function find_upvalues(dump, prototype)
  local _, position = read_varint(dump, prototype.flags + 4) -- object constants
  local instructions, debug_bytes
  _, position = read_varint(dump, position) -- number constants
  instructions, position = read_varint(dump, position)
  debug_bytes, position = read_varint(dump, position)
  if debug_bytes > 0 then
    _, position = read_varint(dump, position) -- first line
    _, position = read_varint(dump, position) -- line count
  end
  return position + 4 * instructions, dump:byte(prototype.flags + 3)
end

local function constancy(dump, descriptors, i)
  return bit.band(dump:byte(descriptors + 2 * i - 1), IS_CONSTANT)
end

--- A letter for each upvalue: "c" where the compiler proved that nothing assigns to it, else "v".
---@param dump string
---@return string
function bytecode.upvalue_kinds(dump)
  local descriptors, count = find_upvalues(dump, table.remove(find_prototypes(dump)))
  local kinds = {}
  for i = 1, count do
    kinds[i] = constancy(dump, descriptors, i) ~= 0 and "c" or "v"
  end
  return table.concat(kinds)
end

local parents = {}

--- The prototype of a function that declares `count` locals and returns a closure of its only
--- child, and then the end of a dump. This LuaJIT compiles it, so its instructions are right here.
local function parent_with(count)
  if not parents[count] then
    local names = {}
    for i = 1, count do
      names[i] = "v" .. i
    end
    local list = table.concat(names, ",")
    local source = "return function(%s) return function() return %s end end"
    local dump = string.dump(assert(loadstring(source:format(list, list)))())
    parents[count] = dump:sub(table.remove(find_prototypes(dump)).start)
  end
  return parents[count]
end

--- The dump of a function that returns, at each call, a new closure of the function in `dump`. All
--- of its prototypes are polymorphic from the start.
---@param dump string
---@return string
function bytecode.wrap(dump)
  local pieces, copied = {}, 0
  local function set_byte(position, byte)
    pieces[#pieces + 1] = dump:sub(copied + 1, position - 1) .. string.char(byte)
    copied = position
  end
  local prototypes = find_prototypes(dump)
  for _, prototype in ipairs(prototypes) do
    set_byte(prototype.flags, bit.bor(dump:byte(prototype.flags), IS_POLYMORPHIC))
  end
  local descriptors, count = find_upvalues(dump, prototypes[#prototypes])
  for i = 1, count do
    set_byte(descriptors + 2 * i - 2, i - 1)
    set_byte(descriptors + 2 * i - 1, IS_PARENTS_LOCAL + constancy(dump, descriptors, i))
  end
  return table.concat(pieces) .. dump:sub(copied + 1, -2) .. parent_with(count)
end

local function passes_test()
  local constant, variable = 0, 0
  local dump = string.dump(function(step)
    variable = variable + step
    return (function()
      return constant * variable
    end)()
  end)
  local factory = assert(load(bytecode.wrap(dump), "=shstore", "b"))
  local first, second = factory(), factory()
  for i = 1, 2 do
    debug.setupvalue(first, i, 2)
    debug.setupvalue(second, i, 5)
  end
  return bytecode.upvalue_kinds(dump) == "vc" and first(1) == 6 and second(2) == 35
end

local understood

--- Whether this LuaJIT's dumps are laid out as expected. If not, use nothing else here.
---@return boolean
function bytecode.is_understood()
  if understood == nil then
    local ran, passed = guard.try(passes_test)
    understood = ran and passed
  end
  return understood
end

return bytecode
