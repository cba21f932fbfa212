--- Objects that a whole number reopens, in any process of the family.
local check = require "shstore.check"
local native = require "shstore.native.threads"

local ids = { of = native.id_of }

---@param kind "channel"|"mutex"|"condition"|"strings"
---@param id any
---@param what string what the caller takes it for
---@return any
function ids.open(kind, id, what)
  return native.open(kind, id)
    or check.raise("no %s has the id %.0f; it may have been freed", what, id)
end

return ids
