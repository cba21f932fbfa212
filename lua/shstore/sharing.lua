--- Handles, opening, weak references and statistics.
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.sharing"

methods.share = native.share
methods.is_shared = native.is_shared
methods.sharing = native.sharing
methods.fd = native.fd
methods.incref = native.incref
methods.decref = native.decref
methods.weak = require "shstore.native.weak"

local try_open = native.open

--- Waits on after a signal. It stays in the interpreter, where a pending Ctrl-C raises.
---@param name string
---@param options table
---@param seconds number
local function keep_waiting(name, options, seconds)
  local object, detail, code = false, seconds, nil
  while object == false do
    object, detail, code = try_open(name, options, detail)
  end
  return object, detail, code
end
jit.off(keep_waiting)

--- Opens a storage, channel, mutex, condition or string list by its handle or its name.
---@param handle_or_name string
---@param options? { type: string?, readonly: boolean?, timeout: number? }
---@return any? object
---@return string? message
---@return string? code
local function open(handle_or_name, options)
  local object, detail, code = try_open(handle_or_name, options)
  if object == false then
    object, detail, code = keep_waiting(handle_or_name, options --[[@as table]], detail)
  end
  if object then
    return object
  end
  return nil, detail, code
end

return { open = open, stats = native.stats, trim = native.trim }
