--- Torch7's binary files: see docs/formats/data.md.
local failure = require "shstore.data.failure"
local ffi = require "ffi"
local input = require "shstore.data.input"
local shstore = require "shstore"

local t7 = {}

local DEEPEST = 1000
-- A stride of 0 lets a few bytes describe any amount of memory, so the copies have a limit: so many
-- bytes, and so many times the file's size.
local COPY_BYTES, COPY_FILES = 2 ^ 26, 4
local GATHERED_AT_ONCE = 2 ^ 13
-- A smaller count is read first and checked after, which spares a system call.
local READ_ON_TRUST = 4096
local LONGEST_STRING = 0x7ffffeff

local TYPES = {
  Byte = "uint8",
  Char = "int8",
  Short = "int16",
  Int = "int32",
  Long = "int64",
  Half = "float16",
  Float = "float32",
  Double = "float64",
}

local INT, LONG, DOUBLE = ffi.typeof "int32_t[1]", ffi.typeof "int64_t[1]", ffi.typeof "double[1]"

---@class shstore.data.T7Reader
---@field file shstore.data.Input
---@field left_out table<string, string>
---@field known table<integer, any> each table and object so far, by its index
---@field reasons table<integer, string> why one is not there
---@field storages table<shstore.Storage, boolean> those of `known` that a tensor may lie on
---@field keys any[] the way from the top to the value that is being read
---@field depth integer
---@field copy_room number
local Reader = {}
Reader.__index = Reader

---@param bytes string
---@param ctype ffi.ctype*
---@return number
local function number_of(bytes, ctype)
  local cell = ffi.new(ctype)
  ffi.copy(cell, bytes, #bytes)
  return (assert(tonumber(cell[0])))
end

--- The format has no signature. A table or an object starts with the first index, and any other
--- value must be the whole file.
---@param start string the first bytes of a file
---@param size integer
---@return boolean
function t7.recognises(start, size)
  local tag, second = start:match "^(.)%z%z%z(....)"
  return start:find "^[\3\4\7\8]%z%z%z\1%z%z%z" ~= nil
    or tag == "\1" and size == 12
    or tag == "\2" and size == 8 + number_of(second, INT)
    or tag == "\5" and size == 8
end

--- Where the reader is, as the serializer would write it.
---@return string
function Reader:path()
  local parts = { "value" }
  for i, key in ipairs(self.keys) do
    if type(key) == "string" then
      parts[i + 1] = (key:find "^[%a_][%w_]*$" and ".%s" or "[%q]"):format(key:sub(1, 64))
    else
      local is_plain = type(key) == "number" or type(key) == "boolean"
      parts[i + 1] = ("[%s]"):format(is_plain and tostring(key) or "?")
    end
  end
  return table.concat(parts)
end

---@param format string
---@param ... any
function Reader:damaged(format, ...)
  local place = self.file.size - self.file:left()
  failure.raise("EBADMSG", "damaged at %s, byte %d: %s", self:path(), place, format:format(...))
end

---@param ctype ffi.ctype*
---@return number
function Reader:number(ctype)
  return number_of(self.file:read(ctype == INT and 4 or 8, "a value"), ctype)
end

--- A count of things that follow, each of at least `bytes`.
---@param bytes integer
---@param what string
---@return integer
function Reader:count(bytes, what)
  local count = self:number(INT)
  if count < 0 then
    self:damaged("%s has a negative length", what)
  elseif count * bytes > READ_ON_TRUST then
    self.file:expect(count * bytes, what)
  end
  return count
end

---@return string
function Reader:string()
  local length = self:count(1, "a string")
  if length > LONGEST_STRING then
    failure.raise("EOPNOTSUPP", "%s is longer than LuaJIT's longest string", self:path())
  end
  return self.file:read(length, "a string")
end

---@param key any
---@return any value
---@return string? reason
function Reader:value_at(key)
  self.keys[#self.keys + 1] = key
  local value, reason = self:value()
  if reason then
    self.left_out[self:path()] = reason
  end
  self.keys[#self.keys] = nil
  return value, reason
end

-- Stands in the path for a key that is itself being read, or was left out.
local SOME_KEY = {}

---@param index integer
---@return table
function Reader:table(index)
  local made = {}
  self.known[index] = made
  for _ = 1, self:count(8, "a table") do
    local key, reason = self:value_at(SOME_KEY)
    if not reason and (key == nil or key ~= key) then
      self:damaged "a key is nil or NaN"
    end
    local value = self:value_at(reason and SOME_KEY or key)
    if not reason then
      made[key] = value
    end
  end
  return made
end

---@param dims integer
---@return integer[]
function Reader:sizes(dims)
  local sizes = {}
  for dim = 1, dims do
    sizes[dim] = self:number(LONG)
    if sizes[dim] < 0 then
      self:damaged "a tensor has a negative size or stride"
    end
  end
  return sizes
end

--- Copies the elements in row-major order, through the index of each.
---@param storage shstore.Storage
---@param first integer
---@param shape integer[]
---@param strides integer[]
---@return shstore.Storage
local function gather(storage, first, shape, strides)
  local copy = shstore.new(storage:type(), shape, { zero = false })
  local indices = shstore.new("int64", math.min(#copy, GATHERED_AT_ONCE), { shared = false })
  local flat, to, index, place = copy:reshape(#copy), indices:data(), first, {}
  for done = 0, #flat - 1, #indices do
    local count = math.min(#indices, #flat - done)
    for i = 0, count - 1 do
      to[i] = index
      for dim = #shape, 1, -1 do
        place[dim] = (place[dim] or 0) + 1
        if place[dim] < shape[dim] then
          index = index + strides[dim]
          break
        end
        place[dim], index = 0, index - (shape[dim] - 1) * strides[dim]
      end
    end
    flat:slice(done + 1, count):gather(storage, indices:slice(1, count))
  end
  indices:release()
  return copy
end

---@param shape integer[] with no size of 0
---@param strides integer[]
---@return number span from the first element to the last
---@return boolean is_contiguous
local function measure(shape, strides)
  local span, count, is_contiguous = 0, 1, true
  for dim = #shape, 1, -1 do
    is_contiguous = is_contiguous and (shape[dim] == 1 or strides[dim] == count)
    span, count = span + (shape[dim] - 1) * strides[dim], count * shape[dim]
  end
  return span, is_contiguous
end

--- A contiguous tensor is a view, so those that shared a storage still do.
---@param element_type string
---@return shstore.Storage? tensor
---@return string? reason
function Reader:tensor(element_type)
  local dims = self:count(16, "a tensor's sizes")
  local shape, strides, first = self:sizes(dims), self:sizes(dims), self:number(LONG)
  local storage, reason = self:value()
  local count = dims > 0 and input.count(shape) or 0
  local is_sound = self.storages[storage] and storage:type() == element_type
  if not is_sound and (storage ~= nil or reason or count > 0) then
    self:damaged "a tensor has no storage of its type"
  end
  local span, is_contiguous = measure(shape, strides)
  if count > 0 and not (first >= 1 and first + span <= #storage) then
    self:damaged "a tensor reaches outside its storage"
  end
  reason = input.obstacle(shape, 8)
  if reason then
    return nil, reason
  elseif count == 0 then
    return shstore.new(element_type, dims > 0 and shape or 0)
  elseif is_contiguous then
    return storage:slice(first, count):reshape(shape)
  elseif count * storage:element_size() > self.copy_room then
    return nil, "it is not contiguous, and its copy would pass the limit for this file"
  end
  self.copy_room = self.copy_room - count * storage:element_size()
  return gather(storage, first, shape, strides)
end

--- An object of a class written in Lua is its table of fields. One that writes itself in another
--- way cannot even be skipped, since nothing says how long it is.
---@param index integer
---@param class string
---@return table
function Reader:instance(index, class)
  local object, tag = { __typename = class }, self:number(INT)
  self.known[index] = object
  local fields = tag == 3 and self:indexed(self.table)
  if type(fields) ~= "table" then
    local problem = "%s is a %s, which has a stored form of its own: save it as a table"
    failure.raise("EOPNOTSUPP", problem, self:path(), class:sub(1, 64))
  end
  for key, value in pairs(fields) do
    object[key] = value
  end
  return object
end

---@param index integer
---@return any object
---@return string? reason
function Reader:object(index)
  local class = self:string()
  class = class:find "^V %d" and self:string() or class
  local name, kind = class:match "^torch%.(%a-)(Tensor)$"
  if not name then
    name, kind = class:match "^torch%.(%a-)(Storage)$"
  end
  local element_type = name and TYPES[name == "Cuda" and "Float" or (name:gsub("^Cuda", ""))]
  if not element_type then
    return self:instance(index, class)
  elseif kind == "Tensor" then
    return self:tensor(element_type)
  end
  local storage, message, code = shstore.read(element_type, self.file.file)
  if code == "ENODATA" then
    self.file:read(1, "a storage") -- which fails as any cut does
  elseif not storage then
    failure.raise(assert(code), "%s: %s", self:path(), failure.cause(assert(message)))
  end
  ---@cast storage -nil
  self.storages[storage] = true
  return storage
end

local IS_CODE = "it is a function, and no code is loaded"

--- Its upvalues are read, since later values may refer to them.
---@return nil
---@return string reason
function Reader:code()
  self:string()
  self:value_at "(upvalues)"
  return nil, IS_CODE
end

--- A value that has an index, after which its contents follow only the first time.
---@param read fun(self: shstore.data.T7Reader, index: integer): any, string?
---@return any value
---@return string? reason
function Reader:indexed(read)
  local index = self:number(INT)
  if not self.known[index] and not self.reasons[index] then
    self.reasons[index] = read == self.code and IS_CODE or nil -- its upvalues may have it
    self.known[index], self.reasons[index] = read(self, index)
  end
  return self.known[index], self.reasons[index]
end

---@type table<integer, fun(self: shstore.data.T7Reader): any, string?>
local BY_TAG = {
  [0] = function() end,
  function(self)
    return (self:number(DOUBLE))
  end,
  Reader.string,
  function(self)
    return self:indexed(self.table)
  end,
  function(self)
    return self:indexed(self.object)
  end,
  function(self)
    return self:number(INT) == 1
  end,
  Reader.code,
  function(self)
    return self:indexed(self.code)
  end,
}
BY_TAG[8] = BY_TAG[7]

---@return any value
---@return string? reason why it is left out
function Reader:value()
  local tag = self:number(INT)
  if not BY_TAG[tag] then
    self:damaged("no value has the tag %d", tag)
  elseif self.depth == DEEPEST then
    failure.raise("EOPNOTSUPP", "its values are nested more than %d deep, the limit", DEEPEST)
  end
  self.depth = self.depth + 1
  local value, reason = BY_TAG[tag](self)
  self.depth = self.depth - 1
  return value, reason
end

---@param file shstore.data.Input
---@param left_out table<string, string>
---@return any
function t7.load(file, left_out)
  local reader = setmetatable({
    file = file,
    left_out = left_out,
    known = {},
    reasons = {},
    storages = {},
    keys = {},
    depth = 0,
    copy_room = COPY_BYTES + COPY_FILES * file.size,
  }, Reader)
  local value, reason = reader:value()
  if reason then
    failure.raise("EOPNOTSUPP", "its value cannot be given: %s", reason)
  elseif file:left() > 0 then
    left_out["(the rest)"] = ("%d bytes follow the first value"):format(file:left())
  end
  return value
end

return t7
