--- safetensors: see docs/formats/data.md.
local failure = require "shstore.data.failure"
local input = require "shstore.data.input"
local json = require "dkjson"
local shstore = require "shstore"

local safetensors = {}

local LENGTH_BYTES, LONGEST_HEADER, METADATA = 8, 100000000, "__metadata__"
local PRIVATE = { shared = false }

local TYPES = {
  BOOL = { name = "uint8", size = 1 },
  U8 = { name = "uint8", size = 1 },
  I8 = { name = "int8", size = 1 },
  U16 = { name = "uint16", size = 2 },
  I16 = { name = "int16", size = 2 },
  F16 = { name = "float16", size = 2 },
  BF16 = { name = "bfloat16", size = 2 },
  U32 = { name = "uint32", size = 4 },
  I32 = { name = "int32", size = 4 },
  F32 = { name = "float32", size = 4 },
  U64 = { name = "uint64", size = 8 },
  I64 = { name = "int64", size = 8 },
  F64 = { name = "float64", size = 8 },
}

local DTYPES = {}
for dtype, element in pairs(TYPES) do
  if dtype ~= "BOOL" then
    DTYPES[element.name] = dtype
  end
end

-- The metatables by which dkjson tells the two kinds of table apart.
local OBJECT, ARRAY = { __jsontype = "object" }, { __jsontype = "array" }

---@class shstore.data.Tensor
---@field name string
---@field type { name: string, size: integer }
---@field shape integer[]
---@field from integer where its bytes begin, counted from the end of the header
---@field to integer
---@field obstacle? string why it is left out

---@param format string
---@param ... any
local function damaged(format, ...)
  failure.raise("EBADMSG", "the header is damaged: " .. format, ...)
end

---@param file shstore.data.Input
---@return string
local function read_header(file)
  local bytes, length = file:read(LENGTH_BYTES, "the header"), 0
  for i = LENGTH_BYTES, 1, -1 do
    length = length * 256 + bytes:byte(i)
  end
  if length > LONGEST_HEADER then
    damaged("it claims %.0f bytes, and the limit is %d", length, LONGEST_HEADER)
  end
  file:expect(length, "JSON")
  return file:read(length, "the header")
end

---@param text string
---@return table
local function decode(text)
  local ok, header, after, problem = pcall(json.decode, text, 1, json.null, OBJECT, ARRAY)
  if not ok and tostring(header):find "stack overflow" then
    damaged "its JSON is nested too deeply"
  elseif not ok then
    error(header, 0)
  elseif problem or getmetatable(header) ~= OBJECT or text:find("%S", after) then
    damaged("%s", problem or "it is not one JSON object")
  end
  return header --[[@as table]]
end

---@param list any
---@return boolean
local function is_sizes(list)
  if getmetatable(list) ~= ARRAY then
    return false
  end
  for _, size in pairs(list) do
    if type(size) ~= "number" or not (size >= 0 and size <= 2 ^ 53 and size % 1 == 0) then
      return false
    end
  end
  return true
end

---@param name any
---@param entry any
---@return shstore.data.Tensor
local function parse_tensor(name, entry)
  if type(name) ~= "string" or getmetatable(entry) ~= OBJECT or type(entry.dtype) ~= "string" then
    damaged("%s has no dtype", tostring(name))
  elseif not is_sizes(entry.shape) then
    damaged("the shape of %s is not a list of sizes", name)
  end
  local offsets, element = entry.data_offsets, TYPES[entry.dtype]
  if not is_sizes(offsets) or #offsets ~= 2 or offsets[1] > offsets[2] then
    damaged("the data_offsets of %s are not a start and an end", name)
  end
  local shape = #entry.shape > 0 and entry.shape or { 1 }
  local tensor = { name = name, type = element, shape = shape, from = offsets[1], to = offsets[2] }
  if not element then
    tensor.obstacle = ("shstore has no type for %s"):format(entry.dtype)
  elseif input.count(shape) * element.size ~= tensor.to - tensor.from then
    damaged("the %.0f bytes of %s do not fit its shape and dtype", tensor.to - tensor.from, name)
  else
    tensor.obstacle = input.obstacle(shape, element.size)
  end
  return tensor
end

--- The tensors must cover the data exactly. That also finds a name that the header has twice.
---@param file shstore.data.Input after the header
---@param tensors shstore.data.Tensor[] in the order of their data
local function check_offsets(file, tensors)
  local covered = 0
  for _, tensor in ipairs(tensors) do
    if tensor.from ~= covered then
      local fault = tensor.from < covered and "overlaps the tensor before it" or "follows a gap"
      damaged("%s %s", tensor.name, fault)
    end
    covered = tensor.to
  end
  file:expect(covered, "data")
  if file:left() > covered then
    damaged("it leaves %d bytes at the end of the file unexplained", file:left() - covered)
  end
end

---@param file shstore.data.Input
---@param text string
---@param left_out table<string, string>
---@return shstore.data.Tensor[]
local function list_tensors(file, text, left_out)
  local tensors = {}
  for name, entry in pairs(decode(text)) do
    if name ~= METADATA then
      tensors[#tensors + 1] = parse_tensor(name, entry)
    elseif getmetatable(entry) == OBJECT and next(entry) then
      left_out[name] = "it is text, not an array"
    end
  end
  table.sort(tensors, function(a, b)
    return a.from < b.from or a.from == b.from and a.to < b.to
  end)
  check_offsets(file, tensors)
  return tensors
end

--- The whole file. It must still be the one whose header was read, which a save may have replaced.
---@param file shstore.data.Input
---@param text string
---@param mode string
---@return shstore.Storage
local function map_file(file, text, mode)
  local options = mode == "shared" and { mode = mode, create = false } or { mode = mode }
  local mapped, message, code = shstore.map("uint8", file.path, options)
  if not mapped then
    return failure.raise(assert(code), "%s", failure.cause(assert(message), file.path))
  elseif #mapped ~= file.size or mapped:slice(LENGTH_BYTES + 1, #text):bytes() ~= text then
    failure.raise("ESTALE", "it was replaced while it was being mapped")
  end
  return mapped
end

--- Early writers did not align their data. A copy does as well unless writes are to reach the file.
---@param mapped shstore.Storage
---@param offset integer
---@param tensor shstore.data.Tensor
---@param mode string
---@return shstore.Storage
local function map_tensor(mapped, offset, tensor, mode)
  local bytes = mapped:slice(offset + 1, tensor.to - tensor.from)
  if offset % tensor.type.size == 0 then
    return bytes:reinterpret(tensor.type.name):reshape(tensor.shape)
  elseif mode == "shared" and #bytes > 0 then
    failure.raise("EOPNOTSUPP", '%s is not aligned, so its mode cannot be "shared"', tensor.name)
  end
  local copy = shstore.from_buffer(tensor.type.name, bytes, { shared = mode ~= "private" })
  return (mode == "read" and copy:readonly() or copy):reshape(tensor.shape)
end

---@param file shstore.data.Input
---@param left_out table<string, string>
---@param mode? string
---@return table<string, shstore.Storage>
function safetensors.load(file, left_out, mode)
  local text, storages = read_header(file), {}
  local tensors = list_tensors(file, text, left_out)
  local mapped = mode and map_file(file, text, mode)
  for _, tensor in ipairs(tensors) do
    local offset = LENGTH_BYTES + #text + tensor.from
    if tensor.obstacle then
      left_out[tensor.name] = tensor.obstacle
    elseif mode and mapped then
      storages[tensor.name] = map_tensor(mapped, offset, tensor, mode)
    else
      file.file:seek("set", offset)
      storages[tensor.name] = file:read_storage(tensor.type.name, tensor.shape)
    end
  end
  return storages
end

--- Why a storage cannot be saved under this name, if it cannot.
---@param name string
---@return string?
function safetensors.refuses_name(name)
  return name == METADATA and "the format keeps it for text" or nil
end

--- Sizes are written here, since dkjson rounds numbers to 14 digits.
---@param name string
---@param storage shstore.Storage
---@param from integer
---@return string
local function format_entry(name, storage, from)
  local shape = {}
  for dim, size in ipairs(storage:shape()) do
    shape[dim] = ("%.0f"):format(size)
  end
  return ('%s:{"dtype":"%s","shape":[%s],"data_offsets":[%.0f,%.0f]}'):format(
    json.quotestring(name),
    DTYPES[storage:type()],
    table.concat(shape, ","),
    from,
    from + storage:nbytes()
  )
end

--- The widest types come first, which aligns every tensor with no gap.
---@param writer table
---@param names string[]
---@param storages table<string, shstore.Storage>
function safetensors.save(writer, names, storages)
  table.sort(names, function(a, b)
    local wider_by = storages[a]:element_size() - storages[b]:element_size()
    return wider_by > 0 or wider_by == 0 and a < b
  end)
  local entries, starts = {}, { 0 }
  for i, name in ipairs(names) do
    entries[i] = format_entry(name, storages[name], starts[i])
    starts[i + 1] = starts[i] + storages[name]:nbytes()
  end
  local text = "{" .. table.concat(entries, ",") .. "}"
  text = text .. (" "):rep(-#text % 8)
  if #text > LONGEST_HEADER then
    failure.raise("EOPNOTSUPP", "its header would pass the limit of %d bytes", LONGEST_HEADER)
  end
  -- `write` works for any storage, on a device too, but puts 8 bytes of count before the elements.
  -- Going backwards overwrites each count with what belongs there. The last is the header's length.
  for i = #names, 1, -1 do
    failure.unless(storages[names[i]]:write(failure.unless(writer:at(#text + starts[i]))))
  end
  failure.unless(shstore.from_buffer("uint8", text, PRIVATE):write(failure.unless(writer:at(0))))
end

return safetensors
