--- Setting aside the stream of `math.random`, so that library code can draw from another.
local ffi = require "ffi"

local random = {}

-- LuaJIT keeps the generator's four words in a userdata, the only upvalue of its math.random.
local STATE_BYTES = 32
random.STATE_BYTES = STATE_BYTES
local generator = select(2, debug.getupvalue(math.random, 1))
if type(generator) ~= "userdata" then
  generator = select(2, debug.getupvalue(math.randomseed, 1))
end

--- The four words, or nil if the host has put in a generator of its own.
---@type userdata?
random.generator = type(generator) == "userdata" and generator or nil

--- The stream's present place, or nil if the host has put in a generator of its own.
---@return string?
function random.save()
  if random.generator then
    return ffi.string(ffi.cast("const char *", generator), STATE_BYTES)
  end
  return nil
end

---@param state string? from `random.save`
function random.restore(state)
  if state then
    ffi.copy(ffi.cast("void *", generator), state, STATE_BYTES)
  end
end

-- A compiled trace may move a draw across a plain copy.
jit.off(true, true)

return random
