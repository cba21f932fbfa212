--- How the storages and Torch7 tensors of one message travel. The rest of the library goes by
--- whether memory is shared, but in Torch7's threads each pool has a policy. It is attached to the
--- message's first value, so that pools and channels pass it to the encoder without knowing of it.

---@alias shstore.Policy
---| "copy" everything is copied
---| "move" what is shared goes by reference, and Torch7's storages are first moved to the heap

local policy = {}

--- The metatable by which the encoder knows what `attach` made.
policy.Attached = {}

--- Gives a stand-in for the first value of a message. The receiver gets `value` itself.
---@param chosen shstore.Policy
---@param value any
---@return table
function policy.attach(chosen, value)
  return setmetatable({ value, chosen, chosen == "copy" }, policy.Attached)
end

return policy
