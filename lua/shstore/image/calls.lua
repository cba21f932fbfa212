--- The arguments and failures that all calls of shstore.image have in common.
local check = require "shstore.check"
local shstore = require "shstore"

local calls = {}

calls.native = require("shstore.addon").load("image", "libjpeg-dev libpng-dev")

---@param path any
---@return string
function calls.path(path)
  if check.type(path, "path", "string"):find("\0", 1, true) then
    check.raise "path has a NUL byte; for the bytes of a file, call decode"
  end
  return path
end

---@param value any
---@param what string
---@param expected? string
---@return shstore.Storage value, string type
function calls.storage(value, what, expected)
  if not shstore.is_storage(value) then
    check.refuse(value, what, expected or "a storage")
  end
  -- The method raises, with the reason, for a storage that was released.
  return value, calls.native.type_of(value) or value:type()
end

---@param source any
---@return string|shstore.Storage
function calls.source(source)
  return type(source) == "string" and source
    or calls.storage(source, "source", "a string or a uint8 storage")
end

--- The options of decoding, checked and with their defaults.
---@param options shstore.image.Options
---@return table
function calls.settings(options)
  local channels, max_pixels = options.channels, options.max_pixels
  if channels ~= nil and channels ~= 1 and channels ~= 3 and channels ~= 4 then
    check.refuse(channels, "channels", "1, 3 or 4")
  end
  if max_pixels ~= nil and not (type(max_pixels) == "number" and max_pixels >= 1) then
    check.refuse(max_pixels, "max_pixels", "a number, 1 or more")
  end
  return {
    channels = channels or 3,
    orient = check.optional(options.orient, "orient", "boolean", true),
    max_pixels = max_pixels or 2 ^ 28,
  }
end

---@param source any
---@return boolean
local function looks_like_path(source)
  return type(source) == "string" and #source < 4096 and source:find "^%C+%.%a+$" ~= nil
end

--- Turns a failure of the C half into `nil, message, code`. Misuse and lack of memory raise.
---@param source string|shstore.Storage
---@param kind "path"|"bytes"|"pixels"
---@param message string
---@param code? string
---@return nil, string message, string code
function calls.failure(source, kind, message, code)
  if code and kind == "path" then
    message = source .. ": " .. message
  elseif code and looks_like_path(source) then
    message = message .. "; this call takes the bytes of a file, and load takes a path"
  end
  if not code or code == "ENOMEM" then
    check.raise("%s", message)
  end
  return nil, message, code --[[@as string]]
end

return calls
