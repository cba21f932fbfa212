--- Torch7's classes of tensor and storage, and making its storages on our memory.
local native = require "shstore.native.torch"
local torch = require "torch"

---@class shstore.TorchClass
---@field type string ours
---@field Tensor fun(...): any
---@field Storage fun(...): any

local storages = {
  ---@type table<string, shstore.TorchClass>
  class_of_type = {},
  ---@type table<string, shstore.TorchClass> by `torch.typename`
  class_of_tensor = {},
  ---@type table<string, shstore.TorchClass>
  class_of_storage = {},
}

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

for name, type in pairs(TYPES) do
  local tensor, storage = name .. "Tensor", name .. "Storage"
  -- Older releases have no Half.
  if torch[tensor] then
    local class = { type = type, Tensor = torch[tensor], Storage = torch[storage] }
    storages.class_of_type[type] = class
    storages.class_of_tensor["torch." .. tensor] = class
    storages.class_of_storage["torch." .. storage] = class
  end
end

---@param typename string
---@return boolean
function storages.is_cuda(typename)
  return typename:find "^torch%.Cuda" ~= nil
end

--- By Torch7 storage: a view of the unshared storage under it. Wrapped memory may have a Lua owner,
--- which only a Lua reference keeps alive, and Torch7 cannot call Lua when it lets go.
local kept_views = {}
local is_watching = false

--- At each collection, drops the views of those that no tensor uses any more.
local function watch_views()
  for elements in pairs(kept_views) do
    if elements:cdata().refcount == 1 then
      kept_views[elements] = nil
    end
  end
  is_watching = next(kept_views) ~= nil
  if is_watching then
    getmetatable(newproxy(true)).__gc = watch_views
  end
end

--- A Torch7 storage on the memory of `storage`.
---@param class shstore.TorchClass
---@param storage shstore.Storage
---@return any
function storages.on(class, storage)
  local elements = class.Storage()
  native.attach(elements, storage)
  if not storage:is_shared() then
    -- A second userdata on the same Torch7 storage, so that the first counts as a user.
    elements:retain()
    local twin = torch.pushudata(torch.pointer(elements), torch.typename(elements))
    kept_views[twin] = storage:slice():keep()
    if not is_watching then
      watch_views()
    end
  end
  return elements
end

--- A storage on the bytes of a Torch7 storage, which moves to the heap unless it is on our memory.
---@param elements any
---@param type string
---@return shstore.Storage?
---@return string? obstacle what the Torch7 storage is, if it cannot move
function storages.find_or_move(elements, type)
  local found = native.find(elements, type)
  if found then
    return found
  end
  local obstacle = native.move(elements, type)
  return not obstacle and native.find(elements, type) or nil, obstacle
end

return storages
