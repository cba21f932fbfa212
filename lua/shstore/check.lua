--- Raising at the caller's line, and checking arguments and options, for the library's modules.
--- Each check returns the value that it was given.
local native = require "shstore.native.storage"

local check = {}

-- Every module in this folder is passed over in the search for the caller's line.
native.set_source_prefix(debug.getinfo(1, "S").source:match "^(.*)check%.lua$" or "=shstore")

--- Raises at the nearest line outside the library.
---@param format string
---@param ... any arguments for `string.format`
function check.raise(format, ...)
  error(native.caller() .. format:format(...), 0)
end

--- Raises "`what` must be `expected`, got ...".
---@param value any
---@param what string
---@param expected string
function check.refuse(value, what, expected)
  check.raise("%s must be %s, got %s", what, expected, native.describe(value))
end

---@generic T
---@param value T
---@param what string
---@param expected type
---@return T
function check.type(value, what, expected)
  if type(value) ~= expected then
    check.refuse(value, what, "a " .. expected)
  end
  return value
end

--- As `check.type`, but nil gives `default`.
---@param value any
---@param what string
---@param expected type
---@param default? any
---@return any
function check.optional(value, what, expected, default)
  if value == nil then
    return default
  end
  return check.type(value, what, expected)
end

---@param value any
---@param what string
---@param min? number the default is -2^53
---@param max? number the default is 2^53
---@return integer
function check.integer(value, what, min, max)
  if type(value) ~= "number" or value ~= math.floor(value) then
    check.refuse(value, what, "an integer (a whole number)")
  end
  min, max = min or -2 ^ 53, max or 2 ^ 53
  if value < min or value > max then
    check.raise("%s is out of range: got %.16g, expected %.0f to %.0f", what, value, min, max)
  end
  return value
end

--- A time that is 0 or more, or nil for no limit.
---@param value any
---@param what string
---@return number?
function check.seconds(value, what)
  if value ~= nil and not (type(value) == "number" and value >= 0) then
    check.refuse(value, what, "a number of seconds, 0 or more")
  end
  return value
end

---@param list any[]
---@param value any
---@return boolean
local function contains(list, value)
  for _, item in ipairs(list) do
    if item == value then
      return true
    end
  end
  return false
end

---@param value any
---@param what string
---@param choices string[]
---@return string
function check.choice(value, what, choices)
  if not contains(choices, value) then
    check.refuse(value, what, '"' .. table.concat(choices, '" or "') .. '"')
  end
  return value
end

--- A table with no key outside `keys`. Nil gives an empty one.
---@param options any
---@param keys (string|integer)[]
---@return table
function check.options(options, keys)
  if options == nil then
    return {}
  end
  for key in pairs(check.type(options, "options", "table")) do
    if not contains(keys, key) then
      local known = table.concat(keys, ", ")
      check.raise("unknown option %s (the options are %s)", native.describe(key), known)
    end
  end
  return options
end

return check
