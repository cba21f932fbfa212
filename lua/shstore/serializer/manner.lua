--- How storages and Torch7 tensors travel in the send that is under way. Torch7's threads choose
--- that by the pool, where the rest of the library goes by whether the memory is shared.
local native = require "shstore.native.serializer"

---@alias shstore.Manner
---| "usual" what is shared goes by reference, and the rest is copied
---| "copy" everything is copied
---| "move" as usual, but Torch7's storages are first moved to the heap

local manner = {}

---@type shstore.Manner
manner.current = "usual"

---@param new shstore.Manner
---@return shstore.Manner old
function manner.set(new)
  local old = manner.current
  if (old == "copy") ~= (new == "copy") then
    native.copy_arrays(new == "copy")
  end
  manner.current = new
  return old
end

local function restore(old, ok, ...)
  manner.set(old)
  if not ok then
    error((...), 0)
  end
  return ...
end

--- Calls `send(...)` in a manner.
---@param chosen shstore.Manner
---@param send function
---@param ... any
---@return any ...
function manner.call(chosen, send, ...)
  return restore(manner.set(chosen), pcall(send, ...))
end

return manner
