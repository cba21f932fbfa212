--- Starts the processes that stand for threads.
local shstore = require "shstore"

local processes = {}

--- Whether workers are to supply `require "threads"` too.
---@return boolean
function processes.has_compat()
  return package.loaded["shstore.compat"] ~= nil
end

---@param count integer
---@param init? fun(id: integer)
---@return shstore.Pool
function processes.start(count, init)
  return shstore.pool { workers = count, init = init }
end

return processes
