--- IDX, the format of MNIST: see docs/formats/data.md.
local failure = require "shstore.data.failure"
local input = require "shstore.data.input"
local shstore = require "shstore"

local idx = {}

local TYPES = {
  [0x08] = { name = "uint8", size = 1 },
  [0x09] = { name = "int8", size = 1 },
  [0x0b] = { name = "int16", size = 2 },
  [0x0c] = { name = "int32", size = 4 },
  [0x0d] = { name = "float32", size = 4 },
  [0x0e] = { name = "float64", size = 8 },
}

local PRIVATE, UNZEROED = { shared = false }, { zero = false }
-- No deflated data grows by more than this.
local GREATEST_INFLATION = 1032

---@class shstore.data.IdxHeader
---@field type { name: string, size: integer }
---@field shape integer[]
---@field length integer its own, in bytes
---@field bytes integer of the data

---@param start string the first bytes of a file
---@return boolean
function idx.recognises(start)
  return start:find "^%z%z.%Z" ~= nil and TYPES[start:byte(3)] ~= nil
end

---@param start string
---@return shstore.data.IdxHeader
local function parse_header(start)
  local element, dims, shape = TYPES[start:byte(3)], start:byte(4), {}
  if #start < 4 + 4 * dims then
    failure.raise("EBADMSG", "truncated: it is cut off in the header, after %d bytes", #start)
  end
  for dim = 1, dims do
    local a, b, c, d = start:byte(4 * dim + 1, 4 * dim + 4)
    shape[dim] = ((a * 256 + b) * 256 + c) * 256 + d
  end
  local obstacle = input.obstacle(shape, element.size)
  if obstacle then
    failure.raise(dims > 8 and "EOPNOTSUPP" or "EBADMSG", "%s", obstacle)
  end
  local bytes = input.count(shape) * element.size
  return { type = element, shape = shape, length = 4 + 4 * dims, bytes = bytes }
end

--- The format has no checksum, so bytes to spare are the only sign of a damaged size.
---@param header shstore.data.IdxHeader
---@param found number
local function check_length(header, found)
  if found < header.bytes then
    local problem = "truncated: the header promises %.0f bytes of data, but it is cut off after %d"
    failure.raise("EBADMSG", problem, header.bytes, found)
  elseif found > header.bytes then
    local problem = "damaged: it has more than the %.0f bytes of data that the header promises"
    failure.raise("EBADMSG", problem, header.bytes)
  end
end

---@param storage shstore.Storage with the file's big-endian bytes
---@return shstore.Storage
local function in_native_order(storage)
  if storage:element_size() == 1 then
    return storage
  end
  return storage:copy(
    shstore.from_buffer(storage:type(), storage, { order = "big", shared = false })
  )
end

---@param file shstore.data.Input
---@return shstore.Storage
function idx.load(file)
  local header = parse_header(file:start())
  check_length(header, file.size - header.length)
  file.file:seek("set", header.length)
  return in_native_order(file:read_storage(header.type.name, header.shape))
end

--- Only decompressing tells how much data there is, so the storage is made after that.
---@param gzip table
---@param start string the first block that `gzip` gave
---@param size integer of the compressed file
---@return shstore.Storage
function idx.load_gzip(gzip, start, size)
  local header = parse_header(start)
  if header.bytes > size * GREATEST_INFLATION then
    local problem = "truncated: the header promises %.0f bytes of data, which %d cannot hold"
    failure.raise("EBADMSG", problem, header.bytes, size)
  end
  local blocks, found, block = {}, 0, start:sub(header.length + 1)
  repeat
    blocks[#blocks + 1], found = shstore.from_buffer("uint8", block, PRIVATE), found + #block
    block = failure.unless(gzip:read())
  until block == "" or found > header.bytes
  check_length(header, found)

  local storage = shstore.new(header.type.name, header.shape, UNZEROED)
  local bytes, first = storage:reshape(#storage):reinterpret "uint8", 1
  for _, part in ipairs(blocks) do
    bytes:slice(first, #part):copy(part)
    first = first + #part
    part:release()
  end
  return in_native_order(storage)
end

return idx
