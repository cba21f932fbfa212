--- Failures of the outside world. They are raised where they are found, however deep that is, and
--- become `nil, message, code` at the public function.
local check = require "shstore.check"

local failure = {}

local Failure = {}

---@param code string
---@param format string
---@param ... any arguments for `string.format`
---@return any never
function failure.raise(code, format, ...)
  return error(setmetatable({ code = code, message = format:format(...) }, Failure))
end

--- A message of shstore's without the path or the descriptor at its start.
---@param message string
---@param path? string
---@return string
function failure.cause(message, path)
  if path and message:sub(1, #path + 2) == path .. ": " then
    return message:sub(#path + 3)
  end
  return (message:gsub("^[%a ]*descriptor %d+: ", ""))
end

--- Gives the results of a call that returns `nil, message, code`, or raises that failure.
---@param result any
---@param ... any
---@return any ...
function failure.unless(result, ...)
  if result == nil then
    local message, code = ...
    failure.raise(code, "%s", failure.cause(message))
  end
  return result, ...
end

---@param subject string?
---@param ok boolean
---@param ... any
---@return any ...
local function conclude(subject, ok, ...)
  local problem = ...
  if ok then
    return ...
  elseif getmetatable(problem) ~= Failure then
    error(problem, 0)
  end
  return nil, (subject and subject .. ": " or "") .. problem.message, problem.code
end

--- Gives the results of `fn(...)`, or the failure that it raised. Other errors pass through.
---@param subject string? put before the message
---@param fn function
---@param ... any
---@return any ...
function failure.catch(subject, fn, ...)
  return conclude(subject, pcall(fn, ...))
end

---@param resource { close: function }
---@param ok boolean
---@param ... any
---@return any ...
local function close(resource, ok, ...)
  resource:close()
  if not ok then
    error((...), 0)
  end
  return ...
end

--- Gives the results of `fn(resource, ...)`, and closes `resource` however that ends.
---@param resource { close: function }
---@param fn function
---@param ... any
---@return any ...
function failure.closing(resource, fn, ...)
  return close(resource, pcall(fn, resource, ...))
end

--- The system would cut a path at a zero byte, and so use another file.
---@param path any
---@return string
function failure.check_path(path)
  if check.type(path, "path", "string"):find("\0", 1, true) then
    check.refuse(path, "path", "a string with no zero byte")
  end
  return path
end

return failure
