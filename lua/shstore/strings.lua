--- Immutable lists of strings, with one copy for all processes.
local access = require "shstore.native.access"
local ffi = require "ffi"
local native = require "shstore.native.strings"

local count, find, measure = native.ffi.count, native.ffi.find, native.ffi.measure
local held_back, to_string, type = access.held_back, ffi.string, type
local metatable = native.metatable
local methods = rawget(metatable, "__index")

---@class shstore.Strings: shstore.Object
---@field [integer] string
---@operator len: integer

methods.share = require("shstore.native.sharing").share

function metatable.__index(self, i)
  if type(i) == "string" then
    return methods[i]
  end
  local length = type(i) == "number" and measure(self, i) or -1
  local bytes = length >= 0 and find(self, i) or nil
  local text = bytes ~= nil and to_string(bytes, length)
  if text and not held_back.any then
    return text
  end
  return (native.get(self, i))
end
access.accessors[metatable.__index], access.accessors[native.get] = true, true

function metatable.__len(self)
  local length = count(self)
  return length >= 0 and length or native.length(self)
end

return { strings = native.new }
