--- Reads and rearranges the outside of a LuaJIT bytecode dump. A dump is a header, prototypes with
--- children before their parent, and a zero. No instruction is ever looked at.
local bit = require "bit"

local bytecode = {}

local SIGNATURE_BYTES = 4
local IS_STRIPPED = 0x02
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

--- Finds the last prototype, which is the dumped function's own.
---@param dump string
---@return integer start where it starts
---@return integer descriptors where the descriptors of its upvalues start
---@return integer upvalue_count
local function locate(dump)
  local flags, position = read_varint(dump, SIGNATURE_BYTES + 1)
  assert(bit.band(flags, IS_STRIPPED) == 0)
  local length, start, fields
  length, position = read_varint(dump, position)
  position = position + length -- the chunk's name
  repeat
    start = position
    length, fields = read_varint(dump, position)
    position = fields + length
  until position == #dump

  local upvalue_count = dump:byte(fields + 3)
  local _, instructions, debug_bytes
  _, position = read_varint(dump, fields + 4) -- object constants
  _, position = read_varint(dump, position) -- number constants
  instructions, position = read_varint(dump, position)
  debug_bytes, position = read_varint(dump, position)
  if debug_bytes > 0 then
    _, position = read_varint(dump, position) -- first line
    _, position = read_varint(dump, position) -- line count
  end
  return start, position + 4 * instructions, upvalue_count
end

--- A letter for each upvalue: "c" where the compiler proved that nothing assigns to it, else "v".
---@param dump string
---@return string
function bytecode.upvalue_kinds(dump)
  local _, descriptors, count = locate(dump)
  local kinds = {}
  for i = 1, count do
    local flags = dump:byte(descriptors + 2 * i - 1)
    kinds[i] = bit.band(flags, IS_CONSTANT) ~= 0 and "c" or "v"
  end
  return table.concat(kinds)
end

--- For each count, the prototype of a function that declares so many locals and returns a closure
--- of its only child. This LuaJIT compiles it, so its instructions are right for this LuaJIT.
local parents = setmetatable({}, {
  __index = function(parents, count)
    local names = {}
    for i = 1, count do
      names[i] = "v" .. i
    end
    local list = table.concat(names, ",")
    local declaration = count > 0 and "local " .. list or ""
    local source = ("return function() %s return function() return %s end end"):format(
      declaration,
      list
    )
    local dump = string.dump(assert(loadstring(source))())
    parents[count] = dump:sub((locate(dump)))
    return parents[count]
  end,
})

--- The dump of a function that returns, at each call, a new closure of the function in `dump`.
---@param dump string
---@return string
function bytecode.wrap(dump)
  local _, descriptors, count = locate(dump)
  local pieces = { dump:sub(1, descriptors - 1) }
  for i = 1, count do
    local constancy = bit.band(dump:byte(descriptors + 2 * i - 1), IS_CONSTANT)
    pieces[i + 1] = string.char(i - 1, IS_PARENTS_LOCAL + constancy)
  end
  return table.concat(pieces) .. dump:sub(descriptors + 2 * count, -2) .. parents[count]
end

return bytecode
