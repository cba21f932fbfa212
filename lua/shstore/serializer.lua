--- Values to bytes and back. The walk is in C; this gives it what is rare or easier in Lua.
local code = require "shstore.serializer.code"
local ffi = require "ffi"
local modules = require "shstore.serializer.modules"
local native = require "shstore.native.serializer"
local peek = require "shstore.luajit.peek"
local policy = require "shstore.serializer.policy"
local registry = require "shstore.serializer.registry"

---@class shstore.EncodeOptions
---@field copy? boolean puts the contents of shared storages in the message, and not references
---@field functions? boolean allows Lua functions, any metatable, and modules
---@field fds? boolean also returns a list of the descriptors to pass along with the message

---@class shstore.DecodeOptions
---@field functions? boolean allows the message to load code and require modules
---@field fds? integer[] the descriptors that came with it, in the sender's order

--- A module and a key in it, a module alone, nil and a registered name, or nothing.
local function name_of(value, functions_allowed)
  local name = registry.names[value]
  if name or not functions_allowed then
    return nil, name
  end
  return modules.name_of(value)
end

local KEEP_IN_WORKER = "; make it where it is used, as in a pool's init"

--- The end of the sentence that says why a value cannot be sent.
local function explain(value, functions_allowed)
  local kind = type(value)
  if kind == "thread" then
    return "is a coroutine"
  elseif kind == "function" then
    return functions_allowed and "is a C function that no loaded module has"
      or "is a function; use shstore.register, or shstore.encode with functions = true"
  elseif kind == "cdata" then
    local name = tostring(ffi.typeof(value)):match("<(.*)>")
    local remedy = name:find "^struct" and ", or use shstore.struct and no pointer" or ""
    return ("is cdata or a ctype (%s)"):format(name) .. KEEP_IN_WORKER .. remedy
  elseif io.type(value) then
    return "is a file" .. KEEP_IN_WORKER
  elseif rawequal(value, ffi.C) then
    return "is ffi.C, which needs functions = true in shstore.encode"
  elseif rawequal(debug.getmetatable(value), debug.getmetatable(ffi.C)) then
    return "is a library from ffi.load" .. KEEP_IN_WORKER
  end
  local class = rawget(debug.getmetatable(value) or {}, "__name")
  return type(class) == "string" and "is a " .. class .. KEEP_IN_WORKER or "is a userdata"
end

native.install {
  describe = code.describe,
  load = code.load,
  new_cell = code.new_cell,
  modules = modules.loaded,
  scan_modules = modules.scan,
  find_in_module = modules.find,
  registered_names = registry.names,
  find_registered = registry.find,
  pack = registry.pack,
  find_maker = registry.find_maker,
  name_of = name_of,
  explain = explain,
  attached_policy = policy.Attached,
  peek_samples = peek.samples,
}

return {
  encode = native.encode,
  decode = native.decode,
  discard = native.discard,
  register = registry.register,
}
