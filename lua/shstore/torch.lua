--- Torch7's tensors on shared memory. Once this is loaded, they and Torch7's objects can be sent.
local check = require "shstore.check"
local shstore = require "shstore"
local storages = require "shstore.torch.storages"
local torch = require "torch"

require("shstore.serializer.registry").extend("shstore.torch", require "shstore.torch.sending")

-- GNU OpenMP hangs in a forked child unless it has one thread, and all children would draw alike.
require("shstore.pool.child").after_fork["shstore.torch"] = function(seed)
  torch.setnumthreads(1)
  torch.manualSeed(seed % 2 ^ 32)
end

local adapter = {}

local MOST_DIMENSIONS = 8

--- A tensor with the storage's shape, on the same memory, which it keeps alive.
---@param storage shstore.Storage
---@return userdata tensor
function adapter.totensor(storage)
  if not shstore.is_storage(storage) then
    check.refuse(storage, "storage", "a storage")
  end
  local class = storages.class_of_type[storage:type()]
  if not class then
    check.raise("Torch7 has no tensor of %s; copy it to another type", storage:type())
  end
  local elements = storages.on(class, storage)
  if #storage == 0 then
    return class.Tensor()
  end
  return class.Tensor(elements, 1, torch.LongStorage(storage:shape()))
end

---@param tensor any
---@return shstore.TorchClass
local function check_tensor(tensor)
  local name = tensor ~= nil and torch.typename(tensor) or ""
  if storages.is_cuda(name) then
    check.raise("tensor is a %s, and only tensors on the host can be shared", name)
  end
  local class = storages.class_of_tensor[name]
  if not class then
    check.refuse(tensor, "tensor", "a Torch7 tensor")
  elseif not tensor:isContiguous() then
    check.raise "tensor is not contiguous; use tensor:contiguous()"
  elseif tensor:dim() > MOST_DIMENSIONS then
    check.raise("tensor has %d dimensions, and the limit is %d", tensor:dim(), MOST_DIMENSIONS)
  end
  return class
end

--- A storage with the tensor's shape, on the same memory. The tensor's Torch7 storage moves to the
--- heap for that, and stays there until it grows.
---@param tensor any a contiguous tensor
---@return shstore.Storage
function adapter.fromtensor(tensor)
  local class = check_tensor(tensor)
  local count = tensor:nElement()
  if count == 0 then
    return shstore.new(class.type, 0)
  end
  local whole, obstacle = storages.find_or_move(tensor:storage(), class.type)
  if not whole then
    check.raise("tensor %s, so it cannot move to the heap; use tensor:clone()", obstacle)
  end
  return assert(whole):slice(tensor:storageOffset(), count):reshape(tensor:size():totable())
end

return adapter
