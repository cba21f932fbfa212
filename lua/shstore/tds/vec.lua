--- `tds.Vec`, which is a dictionary from indices to the elements that are not nil.
---
--- Its length is the number under the key LENGTH, and any elements that follow that without a gap.
--- So appending takes effect by one `add`, whoever else appends or is killed meanwhile.
local check = require "shstore.check"
local objects = require "shstore.tds.objects"
local shstore = require "shstore"

local backings, must, to_stored = objects.backings, objects.must, objects.to_stored
local LENGTH = "length"

--- Apart from `length_of`, since a loop there would keep its callers' from being compiled.
---@param dict shstore.Dict
---@param length integer
---@return integer
local function extend(dict, length)
  while must(dict:get(length + 1)) ~= nil do
    length = length + 1
  end
  return length
end

---@param dict shstore.Dict
---@return integer
local function length_of(dict)
  local length = must(dict:get(LENGTH)) or 0
  if must(dict:get(length + 1)) ~= nil then
    return (extend(dict, length + 1))
  end
  return length
end

---@param index any
---@return integer
local function check_index(index)
  if type(index) ~= "number" or not (index >= 1 and index <= 2 ^ 53) then
    check.refuse(index, "index", "a number from 1 up")
  end
  return math.floor(index)
end

---@return shstore.Dict
local function dict_of(self)
  if not backings[self] then
    check.refuse(self, "self", "a tds.Vec")
  end
  return backings[self]
end

---@param dict shstore.Dict
---@param value any
---@return integer index
local function append(dict, value)
  local index = length_of(dict) + 1
  if value ~= nil then
    local added, message, code = dict:add(index, to_stored(value))
    if code == "EEXIST" then
      return append(dict, value)
    end
    must(added, message)
  end
  must(dict:set(LENGTH, index))
  return index
end

local methods = {}

--- `insert(value)` appends, and `insert(index, value)` moves the later elements up.
function methods:insert(...)
  local dict, count, index, value = dict_of(self), select("#", ...), ...
  if count == 1 then
    append(dict, index)
    return
  elseif count ~= 2 then
    check.raise "insert takes a value, or an index and a value"
  end
  index = check.integer(check_index(index), "index", 1, #self + 1)
  for i = append(dict, value), index + 1, -1 do
    self[i] = self[i - 1]
  end
  self[index] = value
end

---@param size integer
function methods:resize(size)
  local dict = dict_of(self)
  for i = length_of(dict), check.integer(size, "size", 0) + 1, -1 do
    must(dict:set(i, nil))
  end
  must(dict:set(LENGTH, size))
end

--- Removes an element, by default the last, and moves the later ones down.
---@param index? integer
function methods:remove(index)
  local length = length_of(dict_of(self))
  index = check_index(index or length)
  if index <= length then
    for i = index, length - 1 do
      self[i] = self[i + 1]
    end
    methods.resize(self, length - 1)
  end
end

local function save(self)
  local contents = { n = length_of(dict_of(self)) }
  for i = 1, contents.n do
    contents[i] = self[i]
  end
  return contents
end

---@param is_before fun(a: any, b: any): boolean
function methods:sort(is_before)
  check.type(is_before, "compare", "function")
  local contents, order = save(self), {}
  for i = 1, contents.n do
    order[i] = i
  end
  -- Torch7's sort also takes an order such as <=, which table.sort would refuse.
  table.sort(order, function(a, b)
    return is_before(contents[a], contents[b]) and not is_before(contents[b], contents[a])
  end)
  for i, from in ipairs(order) do
    self[i] = contents[from]
  end
end

---@param separator? string
---@param first? integer
---@param last? integer
---@return string
function methods:concat(separator, first, last)
  local texts = {}
  for i = first or 1, last or length_of(dict_of(self)) do
    texts[#texts + 1] = tostring(self[i])
  end
  return table.concat(texts, separator)
end

--- As `concat`, but it gives a `torch.CharStorage`.
function methods:concatstorage(...)
  return require("torch").CharStorage():string(methods.concat(self, ...))
end

local metatable = {}

function metatable:__index(index)
  if type(index) == "string" then
    return methods[index] or check.raise("a tds.Vec has no method %q", index)
  end
  return (must(backings[self]:get(check_index(index))))
end

function metatable:__newindex(index, value)
  index = check_index(index)
  local dict, stored = backings[self], to_stored(value)
  local length = length_of(dict)
  -- The length goes first when there may be a gap, so that no element lies beyond it.
  if value == nil or index > length + 1 then
    must(dict:set(LENGTH, math.max(index, length)))
  end
  must(dict:set(index, stored))
  if index == length + 1 then
    must(dict:set(LENGTH, index))
  end
end

function metatable:__len()
  return (length_of(backings[self]))
end

function metatable:__ipairs()
  local index = 0
  return function()
    index = index + 1
    local value = self[index]
    if value ~= nil or index <= #self then
      return index, value
    end
  end
end
metatable.__pairs = metatable.__ipairs

function metatable:__tostring()
  local labels, values = {}, {}
  for i = 1, math.min(#self, objects.MOST_SHOWN) do
    labels[i], values[i] = ("%5d"):format(i), self[i]
  end
  return objects.show(self, "tds.Vec", labels, values)
end

return objects.define {
  name = "tds.Vec",
  back = shstore.dict,
  metatable = metatable,
  save = save,
  restore = function(self, contents)
    for i = 1, contents.n do
      self[i] = contents[i]
    end
  end,
  write = function(self, file)
    local contents = save(self)
    file:writeLong(contents.n)
    for i = 1, contents.n do
      file:writeObject(contents[i])
    end
  end,
  read = function(self, file)
    for i = 1, file:readLong() do
      self[i] = file:readObject()
    end
  end,
}
