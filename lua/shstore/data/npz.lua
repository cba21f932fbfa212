--- NumPy's .npz: a zip of .npy files, which `shstore.load` and `save` read and write.
local failure = require "shstore.data.failure"
local litter = require "shstore.data.litter"
local native = require "shstore.data.native"
local shstore = require "shstore"

local npz = {}

-- Which libarchive, going by the directory, takes for no zip at all.
local EMPTY_ZIP = "PK\5\6" .. ("\0"):rep(18)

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

---@param reader table
---@param left_out table<string, string>
---@return table<string, shstore.Storage>
local function load_members(reader, left_out)
  local storages, has_arrays = {}, false
  while true do
    local member, kind = failure.unless(reader:next())
    if not member then
      break
    end
    member = litter.trim(member)
    local name = kind == "file" and member:match "^(.*)%.npy$"
    if kind ~= "other" and not litter.anywhere_in(member, litter.is_litter) then
      if not name then
        left_out[member] = "it is not a .npy file"
      elseif storages[name] then
        failure.raise("EBADMSG", "it has %s twice", member)
      else
        has_arrays = true
        storages[name], left_out[name] = load_member(reader, member)
      end
    end
  end
  if not has_arrays and next(left_out) then
    refuse_other_zip(left_out)
  end
  return storages
end

---@param file shstore.data.Input
---@param left_out table<string, string>
---@return table<string, shstore.Storage>
function npz.load(file, left_out)
  if file:start() == EMPTY_ZIP then
    return {}
  end
  return failure.closing(failure.unless(native.open_zip(file.path)), load_members, left_out)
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
    local saved, message, code = writer:add(name .. ".npy", function(fd)
      return storages[name]:save(fd)
    end)
    if not saved then
      failure.raise(code, "%s: %s", name, failure.cause(message))
    end
  end
end

return npz
