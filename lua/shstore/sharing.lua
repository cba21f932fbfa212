--- Handles, opening, weak references and statistics.
local bytecode = require "shstore.luajit.bytecode"
local check = require "shstore.check"
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.sharing"
local random = require "shstore.luajit.random"
local running = require "shstore.luajit.running"
local serializer = require "shstore.native.serializer"

methods.share = native.share
methods.is_shared = native.is_shared
methods.sharing = native.sharing
methods.fd = native.fd
methods.incref = native.incref
methods.decref = native.decref
methods.weak = require "shstore.native.weak"

--- The figures of the heap and the process; or, for "luajit", which uses of LuaJIT's internals
--- passed their checks.
---@param subject? "luajit"
---@return table
local function stats(subject)
  if type(subject) ~= "string" then
    return (native.stats())
  elseif subject ~= "luajit" then
    check.refuse(subject, "subject", '"luajit" or nil')
  end
  return {
    quick_encoder = serializer.is_quick(),
    bytecode = bytecode.is_understood(),
    running_coroutine = running.coroutine_address ~= nil,
    hook_flags = running.has_hook_flags,
    random_state = random.generator ~= nil,
  }
end

return { open = native.open, stats = stats, trim = native.trim }
