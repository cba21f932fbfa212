--- What the name of one of Torch7's serializers stands for.
local check = require "shstore.check"
local policy = require "shstore.serializer.policy"
local shstore = require "shstore"

-- Torch7's own serializers load it too, and programs count on that.
if pcall(require, "torch") then
  require "shstore.torch"
end

local serialization = {}

--- `wrap` gives what is to be sent, in `policy`, for some values. `unwrap` is its reverse.
---@class shstore.Serialization
---@field policy shstore.Policy
---@field wrap fun(...): ...
---@field unwrap fun(...): ...
---@field call fun(...): ... makes a wrapped call, and wraps its results

local function unchanged(...)
  return ...
end

local function call(fn, ...)
  return fn(...)
end

local function built_in(chosen)
  return { policy = chosen, wrap = unchanged, unwrap = unchanged, call = call }
end

---@type table<string, shstore.Serialization>
local BUILT_IN = {
  ["threads.serialize"] = built_in "copy",
  ["threads.sharedserialize"] = built_in "move",
}

local function through(module)
  local codec = { policy = "copy" }
  function codec.wrap(...)
    return (module.save { n = select("#", ...), ... })
  end
  function codec.unwrap(saved)
    local values = module.load(saved)
    return unpack(values, 1, values.n)
  end
  function codec.call(saved)
    return codec.wrap(call(codec.unwrap(saved)))
  end
  return codec
end

---@param name string a built-in name, or a module with `save` and `load`
---@return shstore.Serialization
function serialization.find(name)
  if BUILT_IN[name] then
    return BUILT_IN[name]
  end
  local module = require(name)
  if type(module) ~= "table" or not (module.save and module.load) then
    check.raise("the serializer %s must be a module with save and load", name)
  end
  return through(module)
end

local WITH_FUNCTIONS = { functions = true }

---@param bytes string
---@return any
function serialization.decode(bytes)
  local value, problem = shstore.decode(bytes, WITH_FUNCTIONS)
  if problem then
    check.raise("%s", problem)
  end
  return value
end

--- A built-in serializer, for programs that call `save` and `load` themselves.
---@param name string
---@return { save: (fun(value: any): string), load: (fun(saved: string): any) }
function serialization.as_module(name)
  return {
    save = function(value)
      return shstore.encode(policy.attach(BUILT_IN[name].policy, value), WITH_FUNCTIONS)
    end,
    load = serialization.decode,
  }
end

return serialization
