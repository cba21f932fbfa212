--- Starts the processes that stand for threads.
local check = require "shstore.check"
local finalize_garbage = require("shstore.pool.start").finalize_garbage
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
  local start = os.getenv "SHSTORE_START" or ""
  start = start == "" and "fork" or check.choice(start, "SHSTORE_START", { "fork", "spawn" })
  -- Programs drop their pools, whose processes the collector cannot see. A fork collects anyway.
  if start == "spawn" then
    finalize_garbage()
  end
  return shstore.pool { workers = count, start = start, init = init }
end

return processes
