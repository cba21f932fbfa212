--- A regular file that is read in sequence, and that refuses to read past its end.
local failure = require "shstore.data.failure"
local native = require "shstore.data.native"
local shstore = require "shstore"

local input = {}

local MOST_DIMS, MOST_BYTES = 8, 2 ^ 53
local UNZEROED = { zero = false }

---@class shstore.data.Input
---@field path string
---@field file file*
---@field size integer
local Input = {}
Input.__index = Input

---@param path string
---@return shstore.data.Input
function input.open(path)
  local size = failure.unless(native.measure(path))
  local file, _, errno = io.open(path, "rb")
  if not file then
    failure.unless(native.system_failure(errno, "cannot read"))
  end
  return setmetatable({ path = path, file = file, size = size }, Input)
end

function Input:close()
  self.file:close()
end

--- How many bytes have not been read.
---@return integer
function Input:left()
  return self.size - self.file:seek()
end

--- Fails unless so many bytes are still to come.
---@param count number
---@param what string
function Input:expect(count, what)
  if count > self:left() then
    local problem = "truncated: the header promises %.0f bytes of %s, but it is cut off after %d"
    failure.raise("EBADMSG", problem, count, what, self:left())
  end
end

--- Up to `count` bytes.
---@param count integer
---@return string
function Input:read_some(count)
  local bytes, message, errno = self.file:read(count) --[[@as string?, string?, integer?]]
  if message then
    failure.unless(native.system_failure(errno, "cannot read"))
  end
  return bytes or ""
end

--- The first bytes, enough to tell its format and for any header of IDX. Reading starts again.
---@return string
function Input:start()
  local start = self:read_some(1024)
  self.file:seek "set"
  return start
end

--- Exactly `count` bytes. Check a large count with `expect` first.
---@param count integer
---@param what string
---@return string
function Input:read(count, what)
  local bytes = self:read_some(count)
  if #bytes < count then
    failure.raise("EBADMSG", "truncated: it is cut off in %s, after %d bytes", what, self.size)
  end
  return bytes
end

--- A new storage of the bytes that come next.
---@param element_type string
---@param shape integer[]
---@return shstore.Storage
function Input:read_storage(element_type, shape)
  local storage = shstore.new(element_type, shape, UNZEROED)
  failure.unless(native.fill(storage:reshape(#storage):reinterpret "uint8", self.file))
  return storage
end

--- The product of a header's sizes.
---@param shape integer[]
---@return number
function input.count(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = size == 0 and 0 or count * size
  end
  return count
end

--- Why no storage can have this shape, if none can.
---@param shape integer[]
---@param element_size integer
---@return string?
function input.obstacle(shape, element_size)
  if #shape > MOST_DIMS then
    return ("it has %d dimensions, and the limit is %d"):format(#shape, MOST_DIMS)
  end
  local bytes = element_size
  for _, size in ipairs(shape) do
    bytes = bytes * math.max(size, 1)
  end
  return bytes >= MOST_BYTES and "its sizes come to more than the limit of 2^53 bytes" or nil
end

return input
