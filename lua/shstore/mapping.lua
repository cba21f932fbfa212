--- Mappings of files, and Torch7's constructors, which can make them.
local check = require "shstore.check"
local ffi = require "ffi"
local native = require "shstore.native.mapping"
local storage = require "shstore.storage"

---@class shstore.MapOptions
---@field mode? "read"|"private"|"shared" "private" copies on write; "shared" writes reach the file
---@field count? integer elements; the default is all that follow `offset`
---@field offset? integer in bytes
---@field create? boolean false never makes the file
---@field exclusive? boolean the file must be new
---@field unlink? boolean removes the path once it is mapped
---@field keep_fd? boolean keeps a descriptor for `s:fd()`
---@field shm? boolean the path is a POSIX shared-memory name

---@class shstore.Storage
--- Writes this part of a shared mapping to its disk, and waits for that.
---@field flush fun(self): shstore.Storage?, string?, string?

require("shstore.native.storage").methods.flush = native.flush

local mapping = { map = native.map }

--- As in Torch7, a count of 0 is the whole file, and `shm` counts only when it is shared.
---@param element_type string
---@param path string
---@param shared? boolean
---@param count? integer
---@param shm? boolean
---@return shstore.Storage
local function from_file(element_type, path, shared, count, shm)
  shared = check.optional(shared, "shared", "boolean", false)
  local mapped, message = native.map(element_type, path, {
    mode = shared and "shared" or "private",
    count = count ~= 0 and count or nil,
    shm = check.optional(shm, "shm", "boolean", false) and shared,
  })
  if not mapped then
    check.raise("%s", message)
  end
  return mapped
end

--- Torch7's storages have no shape, so `first` and `count` are in elements whatever the source's.
---@param element_type string
---@param source shstore.Storage
---@param first? integer
---@param count? integer
---@return shstore.Storage
local function from_storage(element_type, source, first, count)
  if source:type() ~= element_type then
    check.raise("storage must be of type %s, got %s", element_type, source:type())
  end
  local flat = source:reshape(#source)
  local ok, view = pcall(flat.slice, flat, first, count)
  flat:release()
  return ok and view or error(view, 0)
end

---@param element_type shstore.Type
---@return fun(size_or_source?: any, ...): shstore.Storage
function mapping.constructor(element_type)
  return function(source, second, third, fourth)
    local made
    if type(source) == "string" then
      made = from_file(element_type, source, second, third, fourth)
    elseif storage.is_storage(source) then
      made = from_storage(element_type, source, second, third)
    elseif type(source) == "table" then
      made = storage.from(element_type, source)
    elseif source ~= nil and type(source) ~= "number" then
      check.refuse(source, "the first argument", "a size, a table, a storage or a path")
    elseif second ~= nil then
      local address = type(second) == "number" and ffi.cast("void *", second) or second
      made = storage.wrap(element_type, address, source)
    else
      made = storage.new(element_type, source or 0)
    end
    -- Not a tail call, which would hide the caller's line from an error.
    return made
  end
end

return mapping
