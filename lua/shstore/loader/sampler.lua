--- Reading what a sampler returned into memory of the loader's own.
local check = require "shstore.check"
local storage = require "shstore.storage"

local floor = math.floor

local sampler = {}

local PRIVATE, LARGEST_INDEX = { shared = false }, 2 ^ 53 - 1

---@param value any
---@return boolean
local function is_list(value)
  return type(value) == "table" or storage.is_storage(value)
end

---@param list integer[]|shstore.Storage
---@param batch integer? its place in the sampler's result
---@param size integer
---@param to ffi.cdata*
---@param skipped integer elements of `to`
---@param count integer
local function copy_indices(list, batch, size, to, skipped, count)
  for i = 1, count do
    local index = list[i] --[[@as any]]
    if type(index) == "cdata" then
      index = tonumber(index)
    end
    if type(index) ~= "number" or not (index >= 1 and index <= size and floor(index) == index) then
      local place = (batch and "[" .. batch .. "]" or "") .. "[" .. i .. "]"
      check.integer(index, "sampler's result" .. place, 1, size)
    end
    to[skipped + i - 1] = index
  end
end

---@param lists any[]
---@param size integer
---@return shstore.Storage indices
---@return integer[] starts
local function read_batches(lists, size)
  local starts = { 0 }
  for i = 1, #lists do
    if not is_list(lists[i]) then
      check.refuse(
        lists[i],
        ("sampler's result[%d]"):format(i),
        "a list of indices, as the first is"
      )
    end
    starts[i + 1] = starts[i] + #lists[i]
  end
  local indices = storage.new("int64", starts[#starts], PRIVATE)
  local to = indices:data()
  for i = 1, #starts - 1 do
    copy_indices(lists[i], i, size, to, starts[i], starts[i + 1] - starts[i])
  end
  return indices, starts
end

---@param result any
---@param size? integer
---@return shstore.Storage indices
---@return integer[]? starts for a list of batches: where each begins, from 0, and then the end
function sampler.read(result, size)
  size = size or LARGEST_INDEX
  if not is_list(result) then
    check.refuse(result, "sampler's result", "a table or a storage")
  elseif type(result) == "table" and is_list(result[1]) then
    return read_batches(result, size)
  end
  local indices = storage.new("int64", #result, PRIVATE)
  copy_indices(result, nil, size, indices:data(), 0, #indices)
  return indices, nil
end

return sampler
