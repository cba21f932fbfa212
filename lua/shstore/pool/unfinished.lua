--- Modules that make a pool while they are being loaded.
---
--- A worker inherits such a module half made, or not at all, so it loads the module again on first
--- use. Each worker then reaches the line that makes the pool.
local check = require "shstore.check"
local is_floor = require("shstore.native.start").is_floor

local unfinished = {}

--- By name: in how many generations of processes above this one it was loading when a pool began.
---@alias shstore.Unfinished table<string, integer>

---@type shstore.Unfinished
local inherited = {}

local loaded = package.loaded
-- What `require` keeps in the place of a module that is loading, as this one is now.
local PLACEHOLDER = loaded["shstore.pool.unfinished"]

--- Finds modules by the frames of `require`, since one may have replaced its placeholder already.
---@param found shstore.Unfinished
local function add_from_stack(found)
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "f")
    if frame == nil or is_floor(frame.func) then
      return
    elseif frame.func == require then
      local _, name = debug.getlocal(level, 1)
      found[tostring(name)] = 1
    end
  end
end

--- The modules that are being loaded now, for `inherit`.
---@return shstore.Unfinished
function unfinished.list()
  local found = {}
  for name, contents in next, loaded do
    if type(name) == "string" and rawequal(contents, PLACEHOLDER) then
      found[name] = 1
    end
  end
  add_from_stack(found)
  for name in pairs(found) do
    found[name] = 1 + (inherited[name] or 0)
  end
  return found
end

--- Whether a worker is loading a module that was making a pool in its caller.
---@return boolean
function unfinished.is_reloading()
  for _, generations in pairs(next(inherited) and unfinished.list() or {}) do
    if generations > 1 then
      return true
    end
  end
  return false
end

--- Raises if pools would go on starting each other for ever.
---@param list shstore.Unfinished
function unfinished.check(list)
  for name, generations in pairs(list) do
    if generations > 2 then
      check.raise("module '%s' waits, as it loads, for workers that need it themselves", name)
    end
  end
end

--- For a table that a module put in package.loaded before it had finished. The first read of a
--- missing member loads the module again, and fills the table in.
---@param name string
---@param partial table
local function complete_on_demand(name, partial)
  local original = debug.getmetatable(partial)
  local metatable = {}
  for key, value in next, original or {} do
    metatable[key] = value
  end
  function metatable.__index(_, key)
    debug.setmetatable(partial, original)
    local fallback = partial[key]
    if fallback ~= nil then
      debug.setmetatable(partial, metatable)
      return fallback
    elseif rawequal(loaded[name], partial) then
      loaded[name] = nil
      local whole = require(name)
      for member, value in next, type(whole) == "table" and whole or {} do
        rawset(partial, member, value)
      end
      return partial[key]
    end
  end
  debug.setmetatable(partial, metatable)
end

--- Makes those modules usable in a worker.
---@param list shstore.Unfinished
function unfinished.inherit(list)
  inherited = list
  for name in pairs(list) do
    if rawequal(loaded[name], PLACEHOLDER) then
      loaded[name] = nil
    elseif type(loaded[name]) == "table" then
      complete_on_demand(name, loaded[name])
    end
  end
end

return unfinished
