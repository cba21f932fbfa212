--- The serializer's extension for Torch7. A head is a list whose first item names its maker.
local ffi = require "ffi"
local native = require "shstore.native.torch"
local objects = require "shstore.torch.objects"
local storages = require "shstore.torch.storages"
local torch = require "torch"

local makers = {}

local function refuse(format, ...)
  error(format:format(...), 0)
end

-- Storages

--- By address: the userdata that stands for a Torch7 storage. Each `tensor:storage()` makes a new
--- one, and the serializer keeps aliasing only between values that are the same.
local representatives = setmetatable({}, { __mode = "v" })

local function representative_of(elements)
  local address = torch.pointer(elements)
  representatives[address] = representatives[address] or elements
  return representatives[address]
end

local function move_to_heap(elements, type)
  local found, obstacle = storages.find_or_move(elements, type)
  if not (found and found:is_shared()) then
    obstacle = obstacle or "is on private memory"
    refuse("a Torch7 storage that %s cannot be shared; send a clone", obstacle)
  end
  return found
end

local function pack_storage(elements, type, policy)
  local representative = representative_of(elements)
  if not rawequal(representative, elements) then
    return { "same", representative }
  elseif elements:size() == 0 then
    return { "empty", type }
  elseif policy == "copy" then
    return { "copied", native.copy(elements, type, true) }
  elseif policy == "move" then
    return { "shared", move_to_heap(elements, type) }
  end
  local found = native.find(elements, type)
  return { "shared", found and found:is_shared() and found or native.copy(elements, type) }
end

function makers.same(head)
  return head[2]
end

function makers.empty(head)
  return storages.class_of_type[head[2]].Storage()
end

--- In Torch7's own memory, as a tensor that was read from a file would be.
function makers.copied(head)
  local source = head[2]
  local elements = storages.class_of_type[source:type()].Storage(#source)
  ffi.copy(elements:data(), source:data(), source:nbytes())
  return elements
end

function makers.shared(head)
  return storages.on(storages.class_of_type[head[2]:type()], head[2])
end

-- Tensors

local function pack_tensor(tensor, type)
  local header = tensor:cdata()
  if header.nDimension == 0 then
    return { "tensor", type }
  end
  local sizes, strides = {}, {}
  for dim = 1, header.nDimension do
    sizes[dim], strides[dim] = tonumber(header.size[dim - 1]), tonumber(header.stride[dim - 1])
  end
  local elements = representative_of(tensor:storage())
  return { "tensor", type, elements, tensor:storageOffset(), sizes, strides }
end

function makers.tensor(head)
  local Tensor, elements = storages.class_of_type[head[2]].Tensor, head[3]
  if elements == nil then
    return Tensor()
  end
  return Tensor(elements, head[4], torch.LongStorage(head[5]), torch.LongStorage(head[6]))
end

-- Classes, such as torch.FloatTensor in an upvalue

local function pack_class(value)
  local name = rawget(value, "__typename")
  if type(name) == "string" and rawequal(torch.getmetatable(name), value) then
    return { "class", name }
  end
  local class = getmetatable(value)
  name = type(class) == "table" and rawget(class, "__typename")
  if type(name) == "string" and rawequal(torch.getconstructortable(name), value) then
    return { "constructor", name }
  end
end

function makers.class(head)
  return torch.getmetatable(head[2]) or objects.refuse_unknown(head[2])
end

function makers.constructor(head)
  return torch.getconstructortable(head[2]) or objects.refuse_unknown(head[2])
end

makers.object = objects.create

local function check_can_cross(name, policy)
  if storages.is_cuda(name) then
    refuse("a %s cannot cross processes; copy it to the host first", name)
  elseif name:find "^tds[._]" and (policy ~= "copy" or name == "tds.AtomicCounter") then
    refuse("a %s cannot be shared between processes; load shstore.compat before tds", name)
  end
end

local function pack(value, policy)
  local class_head = type(value) == "table" and pack_class(value)
  local name = torch.typename(value)
  if class_head or not name then
    return class_head or nil
  elseif storages.class_of_tensor[name] then
    return pack_tensor(value, storages.class_of_tensor[name].type)
  elseif storages.class_of_storage[name] then
    return pack_storage(value, storages.class_of_storage[name].type, policy)
  end
  check_can_cross(name, policy)
  return objects.pack(value, name)
end

---@type shstore.Extension
return {
  pack = pack,
  create = function(head)
    return makers[head[1]](head)
  end,
  fill = objects.fill,
}
