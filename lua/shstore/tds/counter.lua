--- `tds.AtomicCounter`, which is one element of a storage.
local check = require "shstore.check"
local objects = require "shstore.tds.objects"
local shstore = require "shstore"

local backings = objects.backings
local methods = {}

---@return shstore.Storage
local function storage_of(self)
  if not backings[self] then
    check.refuse(self, "self", "a tds.AtomicCounter")
  end
  return backings[self]
end

---@return number before the count that it had
function methods:inc()
  return tonumber(storage_of(self):atomic_add(1, 1)) - 1
end

---@return number?
function methods:get()
  return (tonumber(storage_of(self):atomic_load(1)))
end

---@param count number
function methods:set(count)
  storage_of(self):atomic_store(1, count)
end

return objects.define {
  name = "tds.AtomicCounter",
  back = function()
    return shstore.new("int64", 1):keep()
  end,
  metatable = {
    __index = methods,
    __tostring = function(self)
      return "tds.AtomicCounter=" .. self:get()
    end,
  },
  save = function(self)
    return { self:get(), n = 1 }
  end,
  restore = function(self, contents)
    self:set(contents[1])
  end,
  write = function(self, file)
    file:writeLong(self:get())
  end,
  read = function(self, file)
    self:set(file:readLong())
  end,
}
