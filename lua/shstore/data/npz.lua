--- NumPy's .npz: a zip of .npy files, which `shstore.load` and `save` read and write.
local failure = require "shstore.data.failure"
local litter = require "shstore.data.litter"
local native = require "shstore.data.native"
local shstore = require "shstore"

local npz = {}

-- The record that ends a zip, and how far from the end libarchive looks for it.
local END_RECORD_BYTES, END_SEARCH_BYTES = 22, 16384
-- In that record, it stands for any larger number too.
local MANY = 0xffff

---@param reader table
---@param member string
---@return shstore.Storage? storage
---@return string? reason why there is none, if the member is sound
local function load_member(reader, member)
  local storage, message, code = reader:relay(shstore.load)
  if storage then
    return storage
  elseif code == "EOPNOTSUPP" or code == "EPROTONOSUPPORT" then
    return nil, failure.cause(message)
  end
  code = code == "ENODATA" and "EBADMSG" or code
  return failure.raise(code, "%s: %s", member, failure.cause(message))
end

---@param members table<string, string>
local function refuse_other_zip(members)
  for member in pairs(members) do
    if member:find "/data%.pkl$" then
      failure.raise("EOPNOTSUPP", "this is a pickle from torch.save: save it as safetensors")
    end
  end
  failure.raise("EBADMSG", "this is a zip archive with no .npy file in it: unzip it")
end

--- How many members the zip says that it has. libarchive does not hold its directory to that, and
--- passes over the members of a damaged one.
---@param file shstore.data.Input
---@return integer?
local function promised_members(file)
  file.file:seek("set", math.max(file.size - END_SEARCH_BYTES, 0))
  local low, high = file:read_some(END_SEARCH_BYTES):match "^.*PK\5\6......(.)(.).........."
  return low and low:byte() + 256 * high:byte()
end

---@param reader table
---@param left_out table<string, string>
---@param promised integer?
---@return table<string, shstore.Storage>
local function load_members(reader, left_out, promised)
  local storages, has_arrays, found = {}, false, 0
  local member, kind = failure.unless(reader:next())
  while member do
    member, found = litter.trim(member), found + 1
    -- As in NumPy, the name decides. The kind is in bits that no checksum covers.
    local name = kind ~= "link" and member:match "^(.*)%.npy$"
    local is_folder = member:find "/$" and not member:find "%.npy/$"
    if not is_folder and not litter.anywhere_in(member, litter.is_litter) then
      if not name then
        left_out[member] = "it is not a .npy file"
      elseif storages[name] then
        failure.raise("EBADMSG", "it has %s twice", member)
      else
        has_arrays = true
        storages[name], left_out[name] = load_member(reader, member)
      end
    end
    member, kind = failure.unless(reader:next())
  end
  if promised and promised ~= MANY and found < promised then
    failure.raise("EBADMSG", "damaged: its directory has %d of its %d members", found, promised)
  elseif not has_arrays and next(left_out) then
    refuse_other_zip(left_out)
  end
  return storages
end

---@param file shstore.data.Input
---@param left_out table<string, string>
---@return table<string, shstore.Storage>
function npz.load(file, left_out)
  local promised = promised_members(file)
  if promised == 0 and file.size == END_RECORD_BYTES then
    return {} -- which libarchive would take for no zip at all
  end
  local reader = failure.unless(native.open_zip(file.path))
  return failure.closing(reader, load_members, left_out, promised)
end

--- Why a storage cannot be saved under this name, if it cannot.
---@param name string
---@return string?
function npz.refuses_name(name)
  local member = name .. ".npy"
  if #member > 0xffff then
    return "it is longer than a zip allows"
  elseif name:find "\\" or litter.trim(member) ~= member then
    return "a zip's readers would take it for another path"
  elseif litter.anywhere_in(member, litter.is_litter) then
    return "it would be passed over as a system's own file"
  end
end

---@param writer table
---@param names string[]
---@param storages table<string, shstore.Storage>
function npz.save(writer, names, storages)
  failure.unless(writer:begin_zip())
  for _, name in ipairs(names) do
    local storage = storages[name]
    local saved, message, code = writer:add(name .. ".npy", storage:nbytes(), function(fd)
      return storage:save(fd)
    end)
    if not saved then
      failure.raise(code, "%s: %s", name, failure.cause(message))
    end
  end
end

return npz
