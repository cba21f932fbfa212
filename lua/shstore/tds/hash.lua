--- `tds.Hash`, which is a dictionary with a table's syntax.
local objects = require "shstore.tds.objects"
local shstore = require "shstore"

local backings, must, to_stored = objects.backings, objects.must, objects.to_stored
local metatable = {}

function metatable:__index(key)
  return (must(backings[self]:get(key)))
end

function metatable:__newindex(key, value)
  must(backings[self]:set(key, to_stored(value)))
end

function metatable:__len()
  return #backings[self]
end

--- The iterator keeps its own place, since programs also call it by hand.
function metatable:__pairs()
  local next_entry, dict = backings[self]:pairs()
  local last, has_ended
  return function()
    if not has_ended then
      local key, value = next_entry(dict, last)
      last, has_ended = key, key == nil
      return key, value
    end
  end
end

function metatable:__tostring()
  local labels, values, width = {}, {}, 0
  for key, value in pairs(self) do
    local count = #labels + 1
    labels[count], values[count] = tostring(key), value
    width = math.max(width, #labels[count])
    if count == objects.MOST_SHOWN then
      break
    end
  end
  for i, label in ipairs(labels) do
    labels[i] = label .. (" "):rep(width - #label)
  end
  return objects.show(self, "tds.Hash", labels, values)
end

--- Keys and values by turns.
local function save(self)
  local contents, n = {}, 0
  for key, value in pairs(self) do
    contents[n + 1], contents[n + 2], n = key, value, n + 2
  end
  contents.n = n
  return contents
end

return objects.define({
  name = "tds.Hash",
  back = shstore.dict,
  metatable = metatable,
  save = save,
  restore = function(self, contents)
    for i = 1, contents.n, 2 do
      self[contents[i]] = contents[i + 1]
    end
  end,
  write = function(self, file)
    local contents = save(self)
    file:writeLong(contents.n / 2)
    for i = 1, contents.n do
      file:writeObject(contents[i])
    end
  end,
  read = function(self, file)
    for _ = 1, file:readLong() do
      local key = file:readObject()
      self[key] = file:readObject()
    end
  end,
}, "tds_hash")
