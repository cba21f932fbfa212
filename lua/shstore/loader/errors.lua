--- Catching the errors of the user's functions in a loader's jobs.
local guard = require "shstore.native.guard"
local worker = require "shstore.pool.worker"

local errors = {}

--- A message has to be text, so a plain table is spelt out.
---@param value table
---@return string
local function spell_out(value)
  local parts = {}
  for key, item in next, value do
    parts[#parts + 1] = ("%s = %s"):format(tostring(key), tostring(item))
  end
  table.sort(parts)
  return "{ " .. table.concat(parts, ", ") .. " }"
end

--- The error as text, with its traceback.
---@param caught any
---@return string
function errors.message_of(caught)
  local value = type(caught) == "table" and caught.value
  if type(value) == "table" and not rawget(debug.getmetatable(value) or {}, "__tostring") then
    caught.value = spell_out(value)
  end
  return worker.account(caught, false, false)
end

--- Calls `fn(subject)`, and gives whether it returned, or else what it raised. When it runs in the
--- caller, an error that is not its own, such as Ctrl-C, is passed on.
---@param is_inline boolean
---@param fn function
---@param subject any
---@return boolean ok
---@return any caught
function errors.attempt(is_inline, fn, subject)
  if is_inline then
    return guard.try_job(worker.on_error, fn, subject)
  end
  return xpcall(fn, worker.on_error, subject)
end

--- Ends the job, for an error that is no sample's or source's fault.
---@param caught any
function errors.pass_on(caught)
  error(errors.message_of(caught):match "^[^\n]*", 0)
end

return errors
