--- How storages and Torch7 tensors travel in the send that is under way. The rest of the library
--- goes by whether memory is shared, but in Torch7's threads each pool has a policy. It is set
--- around the send, since the hooks and the encodings that it governs run deep inside pools and
--- channels.
local guard = require "shstore.native.guard"
local native = require "shstore.native.serializer"

---@alias shstore.Policy
---| "usual" what is shared goes by reference, and the rest is copied
---| "copy" everything is copied
---| "move" as usual, but Torch7's storages are first moved to the heap

local policy = {}

---@type shstore.Policy
policy.current = "usual"

---@param new shstore.Policy
function policy.set(new)
  native.copy_arrays(new == "copy")
  policy.current = new
end

---@param chosen shstore.Policy
---@param send function
---@param ... any
---@return any ...
local function set_and_send(chosen, send, ...)
  policy.set(chosen)
  return send(...)
end

--- Calls `send(...)` under a policy.
---@param chosen shstore.Policy
---@param send function
---@param ... any
---@return any ...
function policy.call(chosen, send, ...)
  local old = policy.current
  if chosen == old then
    return send(...)
  end
  return guard.finally(function()
    policy.set(old)
  end, set_and_send, chosen, send, ...)
end

return policy
