--- The names under which loaded modules, their functions and their classes travel.
local ffi = require "ffi"
local guard = require "shstore.native.guard"
local mark_in_module = require("shstore.native.serializer").mark_in_module

local modules = {}

local loaded = package.loaded
modules.loaded = loaded

-- Every receiver has these, so they are the best names for what several modules export.
local BUILT_IN = {}
for name in ("_G bit coroutine debug ffi io jit math os package string table"):gmatch("%S+") do
  BUILT_IN[name] = true
end

local HAS_IDENTITY = { table = true, ["function"] = true, userdata = true, cdata = true }
local METAMETHODS = { "__index", "__newindex", "__call", "__tostring", "__eq", "__lt", "__add" }

--- By value: { module = name, key = its key there, or nil for the module itself, and
--- is_retired if the module has been reloaded since }.
local homes = setmetatable({}, { __mode = "k" })
--- By name: the module as it was scanned. Keeping it keeps its address from being reused.
local scanned = {}

local function is_still_at(home, value)
  local found = loaded[home.module]
  if home.key then
    return type(found) == "table" and rawequal(rawget(found, home.key), value)
  end
  return rawequal(found, value)
end

--- A total order, so that a value's name does not depend on the order of loading.
local function is_better(module, key, home)
  if (key == nil) ~= (home.key == nil) then
    return key == nil
  elseif BUILT_IN[module] ~= BUILT_IN[home.module] then
    return BUILT_IN[module]
  elseif module ~= home.module then
    return module < home.module
  end
  return key ~= nil and key < home.key
end

local function note(value, module, key)
  local home = homes[value]
  if
    not home
    or home.is_retired
    or is_better(module, key, home)
    or not is_still_at(home, value)
  then
    mark_in_module(value)
    homes[value] = { module = module, key = key }
  end
end

local function is_class(candidate)
  for _, metamethod in ipairs(METAMETHODS) do
    if rawget(candidate, metamethod) ~= nil then
      return true
    end
  end
  return false
end

--- Other tables of a module are data, and are copied when they are sent. So are the Lua functions
--- and classes among the globals, which are the program's own: no receiver could require them.
local function travels_by_name(value, module)
  if type(value) == "function" then
    return module ~= "_G" or debug.getinfo(value, "S").what == "C"
  elseif type(value) == "table" then
    return module ~= "_G" and is_class(value)
  end
  return module == "ffi" and rawequal(value, ffi.C)
end

local function scan(module, contents)
  note(contents, module)
  if type(contents) == "table" then
    for key, value in next, contents do
      if type(key) == "string" and travels_by_name(value, module) then
        note(value, module, key)
      end
    end
  end
  scanned[module] = contents
end

--- While a module loads, `require` keeps a light userdata in its place.
local function is_module(contents)
  local kind = type(contents)
  return HAS_IDENTITY[kind] and (kind ~= "userdata" or getmetatable(contents) ~= nil)
end

--- Notes what is in the modules that are new, or in all of them if `thorough`.
---@param thorough boolean
function modules.scan(thorough)
  for module, contents in next, scanned do
    if not rawequal(loaded[module], contents) then
      -- Other modules may export its values too, so all are scanned again.
      scanned[module], thorough = nil, true
    end
  end
  for module, contents in next, loaded do
    if
      (thorough or scanned[module] == nil)
      and type(module) == "string"
      and is_module(contents)
    then
      scan(module, contents)
    end
  end
end

--- For modules that are about to be replaced: they and their members keep their present names.
---@param replaced { name: string }[]
function modules.retire(replaced)
  modules.scan(true)
  for _, module in ipairs(replaced) do
    for value, home in next, homes do
      home.is_retired = home.is_retired or home.module == module.name and is_still_at(home, value)
    end
  end
end

---@param value any
---@return string? module
---@return string? key
function modules.name_of(value)
  local home = homes[value]
  if home and not home.is_retired and not is_still_at(home, value) then
    homes[value] = nil
    modules.scan(true)
    home = homes[value]
  end
  if home then
    return home.module, home.key
  end
end

--- Requires a module on a message's behalf. The storages that it makes belong to no scope, and if
--- its loading is cut short, the next message tries again.
---@param module string
---@return any
function modules.require(module)
  local is_unfinished = loaded[module] == nil
  return guard.finally(function()
    if is_unfinished and not is_module(loaded[module]) then
      loaded[module] = nil
    end
  end, function()
    local _, contents = guard.apart(require, module)
    is_unfinished = false
    return contents
  end)
end

--- Requires `module`, and gives it or its member `key`.
---@param module string
---@param key? string
---@return any
function modules.find(module, key)
  local contents = loaded[module]
  if not is_module(contents) then
    contents = modules.require(module)
  end
  if key == nil then
    return contents
  end
  local member = type(contents) == "table" and contents[key]
  return member or error(("module '%s' has no '%s' in this process"):format(module, key), 0)
end

return modules
