--- Setting aside the stream of `math.random`, so that library code can draw from another.
local ffi = require "ffi"
local funcinfo = require("jit.util").funcinfo

local random = {}

local STATE_BYTES = 32
random.STATE_BYTES = STATE_BYTES

--- LuaJIT keeps the generator's four words in a userdata, the only upvalue of its own `math.random`
--- and `math.randomseed`. A host's replacement may have any other userdata there.
---@param fn any
---@return userdata?
local function generator_of(fn)
  local is_built_in = type(fn) == "function" and funcinfo(fn).ffid ~= nil
  local upvalue = is_built_in and select(2, debug.getupvalue(fn, 1))
  return type(upvalue) == "userdata" and upvalue or nil
end

local generator = generator_of(math.random) or generator_of(math.randomseed)

--- The four words, or nil if the host has put in a generator of its own.
random.generator = generator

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
