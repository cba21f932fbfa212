--- What the serializer's specs share.
local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

local helpers = { FUNCTIONS = { functions = true } }

helpers.int64, helpers.uint64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"

--- Encodes with `options`, and decodes.
function helpers.round_trip(value, options)
  local decoding = { functions = options and options.functions }
  local decoded, problem = shstore.decode(shstore.encode(value, options), decoding)
  assert(problem == nil, problem)
  return decoded
end

--- A round trip with functions allowed.
function helpers.send(value)
  return helpers.round_trip(value, helpers.FUNCTIONS)
end

--- The error that encoding raises.
function helpers.refusal(value, options)
  return support.error_of(shstore.encode, value, options)
end

--- The blocks of the heap that are held by anything but garbage.
function helpers.live_blocks()
  support.collect()
  return shstore.stats().live_blocks
end

--- Tables nested `depth` deep.
function helpers.nest(depth)
  local value = true
  for _ = 1, depth do
    value = { value }
  end
  return value
end

--- A version 1 message with this body, and this table of storages if any.
function helpers.message(body, storages)
  local length = string.char(#body % 256, math.floor(#body / 256)) .. ("\0"):rep(6)
  return "\147SM\1" .. length .. body .. (storages or "")
end

return helpers
