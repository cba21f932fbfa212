--- Immutable lists of strings, with one copy for all processes.
local ffi = require "ffi"
local native = require "shstore.native.strings"

local count, find, to_string, type = native.ffi.count, native.ffi.find, ffi.string, type
local metatable = native.metatable
local methods = rawget(metatable, "__index")
local found_length = ffi.new "size_t[1]"

---@class shstore.Strings: shstore.Object
---@field [integer] string
---@operator len: integer

methods.share = require("shstore.native.sharing").share

function metatable.__index(self, i)
  if type(i) == "string" then
    return methods[i]
  end
  local bytes = type(i) == "number" and find(self, i, found_length) or nil
  if bytes == nil then
    return (native.get(self, i))
  end
  local text = to_string(bytes, found_length[0])
  return self and text -- the list must outlive the copy
end

function metatable.__len(self)
  local length = count(self)
  return length >= 0 and length or native.length(self)
end

return {
  ---@type fun(list: string[]|function, options?: shstore.ObjectOptions): shstore.Strings
  strings = native.new,
}
