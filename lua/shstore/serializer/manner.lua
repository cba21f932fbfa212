--- How storages and Torch7 tensors travel in the send that is under way. Torch7's threads choose
--- that by the pool, where the rest of the library goes by whether the memory is shared.
local guard = require "shstore.native.guard"
local native = require "shstore.native.serializer"

---@alias shstore.Manner
---| "usual" what is shared goes by reference, and the rest is copied
---| "copy" everything is copied
---| "move" as usual, but Torch7's storages are first moved to the heap

local manner = {}

---@type shstore.Manner
manner.current = "usual"

---@param new shstore.Manner
function manner.set(new)
  native.copy_arrays(new == "copy")
  manner.current = new
end

---@param chosen shstore.Manner
---@param send function
---@param ... any
---@return any ...
local function set_and_send(chosen, send, ...)
  manner.set(chosen)
  return send(...)
end

--- Calls `send(...)` in a manner.
---@param chosen shstore.Manner
---@param send function
---@param ... any
---@return any ...
function manner.call(chosen, send, ...)
  local old = manner.current
  if chosen == old then
    return send(...)
  end
  return guard.finally(function()
    manner.set(old)
  end, set_and_send, chosen, send, ...)
end

return manner
