--- What LuaJIT's global state says of the running code, read in a way that compiles into a trace.
local bit = require "bit"
local ffi = require "ffi"
local native = require "shstore.native.running"

local band, HOOK_ACTIVE = bit.band, native.HOOK_ACTIVE
local hook_flags = ffi.cast("const uint8_t *", native.hook_flags)

local running = { has_hook_flags = native.has_hook_flags }

--- Whether this code runs inside a hook or a finalizer. Always false without `has_hook_flags`.
---@return boolean
function running.is_in_hook()
  return band(hook_flags[0], HOOK_ACTIVE) ~= 0
end

if native.coroutine then
  local halves = ffi.cast("const uint32_t *", native.coroutine)

  --- The address of the running coroutine. The function is absent if that was not found.
  ---@return number
  function running.coroutine_address()
    return halves[0] + halves[1] * 2 ^ 32
  end
end

return running
