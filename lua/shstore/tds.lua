--- Torch7's package `tds`, on shared dictionaries and storages. `shstore.compat` supplies it.
local check = require "shstore.check"
local counter = require "shstore.tds.counter"
local hash = require "shstore.tds.hash"
local objects = require "shstore.tds.objects"
local vec = require "shstore.tds.vec"

require("shstore.serializer.registry").extend("shstore.tds", objects.extension)

local convert

---@param object any a Hash or a Vec
---@param contents table
---@return any object
local function fill(object, contents)
  for key, value in pairs(contents) do
    object[key] = type(value) == "table" and convert(value) or value
  end
  return object
end

--- A table becomes a Vec if all its keys are numbers, and otherwise a Hash.
---@param contents table
---@return any
function convert(contents)
  for key in pairs(contents) do
    if type(key) ~= "number" then
      return fill(hash.new(), contents)
    end
  end
  return fill(vec.new(), contents)
end

local tds = {}

---@param contents? table
---@return any
function tds.Hash(contents)
  return fill(hash.new(), check.optional(contents, "contents", "table", {}))
end

---@param ... any one table of the elements, or the elements
---@return any
function tds.Vec(...)
  return fill(vec.new(), select("#", ...) == 1 and type(...) == "table" and ... or { ... })
end

--- It starts at 0.
---@return any
function tds.AtomicCounter()
  return counter.new()
end

tds.hash, tds.vec, tds.atomic_counter = tds.Hash, tds.Vec, tds.AtomicCounter

return tds
