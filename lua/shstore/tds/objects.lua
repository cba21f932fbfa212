--- What the classes of `tds` have in common. An object stands for a dictionary or a storage, its
--- *backing*. It is cdata, as in Torch7, since only then does LuaJIT's `pairs` use `__pairs`.
local check = require "shstore.check"
local ffi = require "ffi"
local fields_of = require("shstore.storage.elements").fields_of
local policy = require "shstore.serializer.policy"

local has_torch, torch = pcall(require, "torch")
if has_torch then
  require "shstore.torch"
end

local objects = {}

--- By object.
local backings = setmetatable({}, { __mode = "k" })
objects.backings = backings
--- By the address of its backing's memory, so that one container is always one object.
local known = setmetatable({}, { __mode = "v" })

---@class shstore.TdsClass
---@field name string
---@field new fun(): any
---@field back fun(): any makes the backing of a new object
---@field metatable table
---@field save fun(object: any): table its contents as a list, with their number in `n`
---@field restore fun(object: any, contents: table)
---@field write fun(object: any, file: any) the form in which Torch7 stores it
---@field read fun(object: any, file: any)
---@field ctype ffi.ctype*

--- By name, and by the number of its ctype.
---@type table<string|number, shstore.TdsClass>
local classes = {}

---@param class shstore.TdsClass
---@param backing any
---@return any object
local function wrap(class, backing)
  local fields = ffi.cast(fields_of, backing) --[[@as table]]
  local address = tonumber(ffi.cast("uintptr_t", fields.memory)) --[[@as number]]
  local object = known[address]
  if object == nil then
    object = class.ctype(fields.memory)
    backings[object] = backing
    known[address] = object
  end
  return object
end

--- Completes a class with `new` and `ctype`, and tells Torch7 of it.
---@param class table
---@param old_name? string what earlier files call it
---@return shstore.TdsClass
function objects.define(class, old_name)
  -- `torch.pointer` reads the field. Its name hides that key of a Hash, so it is an unlikely one.
  class.ctype = ffi.metatype(ffi.typeof "struct { void *shstore__tds__address; }", class.metatable)
  function class.new()
    return wrap(class, class.back())
  end
  classes[class.name], classes[tonumber(class.ctype)] = class, class
  if has_torch then
    local hooks = { __factory = class.new, __write = class.write, __read = class.read }
    hooks.__version = 0
    torch.metatype(class.name, hooks, class.ctype)
    if old_name then
      torch.metatype(old_name, { __factory = class.new, __read = class.read })
    end
  end
  return class
end

---@type shstore.Extension
objects.extension = {
  pack = function(value, chosen)
    local class = backings[value] and classes[tonumber(ffi.typeof(value))]
    if class and chosen == "copy" then
      return { class.name }, class.save(value)
    end
    return class and { class.name, backings[value] }
  end,
  create = function(head)
    local class, backing = classes[head[1]], head[2]
    if backing == nil then
      return class.new()
    end
    return wrap(class, backing.keep and backing:keep() or backing)
  end,
  fill = function(object, contents)
    classes[tonumber(ffi.typeof(object))].restore(object, contents)
  end,
}

--- Gives a value, and raises at a failure.
---@generic T
---@param value T
---@param message? string
---@return T
function objects.must(value, message)
  if message then
    check.raise("%s", message)
  end
  return value
end

--- What to put in a dictionary for a value. A table is refused, since it would be copied, and
--- changes to it would be lost.
---@param value any
---@return any
function objects.to_stored(value)
  local kind = type(value)
  if kind == "table" or kind == "function" then
    check.refuse(value, "value", "a string, number, boolean, tensor, storage or tds object")
  end
  return (kind == "userdata" or kind == "cdata") and policy.attach("move", value) or value
end

objects.MOST_SHOWN = 20

--- The text of a container, from the labels and values of its first entries.
---@param object any
---@param name string
---@param labels string[]
---@param values any[]
---@return string
function objects.show(object, name, labels, values)
  local lines = { ("%s[%d]{"):format(name, #object) }
  for i, label in ipairs(labels) do
    local text = tostring(values[i]):gsub("\n([^\n])", "\n" .. (" "):rep(#label + 3) .. "%1")
    lines[#lines + 1] = label .. " : " .. text
  end
  lines[#lines + 1] = #object > #labels and "...\n}" or "}"
  return table.concat(lines, "\n")
end

return objects
