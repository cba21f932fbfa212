--- Values that travel under a name of the program's choice, and objects that travel through hooks.
local check = require "shstore.check"
local mark_registered = require("shstore.native.serializer").mark_registered
local modules = require "shstore.serializer.modules"

local registry = {}

--- By name: { value, encode, decode }.
local entries = {}
--- By value: its name.
registry.names = {}

---@class shstore.Extension
---@field pack fun(value: any, policy?: shstore.Policy): any, any Gives nil, or a head and body.
---@field create fun(head: any): any Makes the object.
---@field fill? fun(object: any, body: any) Completes it. The body may refer to the object.

--- Newest first, since one may refine another that it builds on; and by module.
local extensions, extension_of = {}, {}

---@class shstore.Hooks
---@field encode? fun(object: any): any gives what is sent in place of an object with this metatable
---@field decode? fun(plain: any): any makes the object from that

local function check_hooks(value, hooks)
  hooks = check.options(hooks, { "encode", "decode" })
  if hooks.encode ~= nil or hooks.decode ~= nil then
    check.type(hooks.encode, "option encode", "function")
    check.type(hooks.decode, "option decode", "function")
    check.type(value, "a value with encode and decode", "table")
  end
  return hooks
end

--- Lets a table or function travel as `name`. Registering a name again replaces what it stood for,
--- and a value with several names is sent under the last.
---@param name string
---@param value table|function
---@param hooks? shstore.Hooks
---@return table|function value
function registry.register(name, value, hooks)
  check.type(name, "name", "string")
  if type(value) ~= "table" and type(value) ~= "function" then
    check.refuse(value, "value", "a table or a function")
  end
  hooks = check_hooks(value, hooks)
  local replaced = entries[name]
  if replaced and registry.names[replaced.value] == name then
    registry.names[replaced.value] = nil
  end
  mark_registered(value)
  entries[name] = { value = value, encode = hooks.encode, decode = hooks.decode }
  registry.names[value] = name
  return value
end

--- Offers `extension` each userdata, cdata and table with a metatable that has no other way to
--- travel. `module` is the module that makes this call, which a receiver requires if it must.
---@param module string
---@param extension shstore.Extension
function registry.extend(module, extension)
  if not extension_of[module] then
    table.insert(extensions, 1, module)
  end
  extension_of[module] = extension
end

local function entry_of(name)
  return entries[name] or error(("%q is not registered in this process"):format(name), 0)
end

---@param name string
---@return table|function
function registry.find(name)
  return entry_of(name).value
end

--- Takes an object apart, if a hook knows how.
---@param value any
---@param _ boolean whether functions may travel
---@param policy? shstore.Policy
---@return string? name
---@return boolean? is_extension
---@return any head
---@return any body
function registry.pack(value, _, policy)
  local name = registry.names[debug.getmetatable(value)]
  if name then
    local encode = entries[name].encode
    if encode then
      return name, false, (encode(value))
    end
  elseif type(value) ~= "function" and type(value) ~= "thread" then
    for _, module in ipairs(extensions) do
      local head, body = extension_of[module].pack(value, policy)
      if head ~= nil then
        return module, true, head, body
      end
    end
  end
end

--- The reverse of `pack`: what makes the object from its head, and what fills in its body.
---@param name string
---@param is_extension boolean
---@param may_require boolean
---@return function create
---@return function? fill
function registry.find_maker(name, is_extension, may_require)
  if not is_extension then
    return entry_of(name).decode or error(("%q is registered without hooks"):format(name), 0)
  end
  if not extension_of[name] and may_require then
    modules.require(name)
  end
  local extension = extension_of[name] or error(("module %q is not loaded"):format(name), 0)
  return extension.create, extension.fill
end

return registry
