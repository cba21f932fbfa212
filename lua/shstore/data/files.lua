--- Files of arrays: which format each is in, and what all formats have in common.
local check = require "shstore.check"
local failure = require "shstore.data.failure"
local idx = require "shstore.data.idx"
local input = require "shstore.data.input"
local native = require "shstore.data.native"
local npz = require "shstore.data.npz"
local safetensors = require "shstore.data.safetensors"
local shstore = require "shstore"
local t7 = require "shstore.data.t7"

local files = {}

local TAR = "^" .. ("."):rep(257) .. "ustar"
local OTHER_FILES = {
  { TAR, "this is a tar archive: read it with data.tar" },
  { "^\255\216\255", "this is a JPEG image: read it with image.load, of shstore.image" },
  { "^\137PNG", "this is a PNG image: read it with image.load, of shstore.image" },
  { "^\128[\2-\5]", "this is a Python pickle: save it as .npz or safetensors" },
  { "^[34]\r?\n1\r?\n", 'this is a Torch7 file in "ascii": save it as "binary"' },
  { "^version https://git%-lfs", "this is a Git LFS pointer: fetch the file with git lfs pull" },
  { "^$", "truncated: it is empty" },
}

---@param start string
local function refuse(start)
  for _, other in ipairs(OTHER_FILES) do
    if start:find(other[1]) then
      failure.raise("EBADMSG", "%s", other[2])
    end
  end
  failure.raise("EBADMSG", "not a .npz, .npy, safetensors, IDX or .t7 file, or cut at its start")
end

---@param gzip table
---@param size integer
---@return shstore.Storage
local function read_gzip(gzip, size)
  local start = failure.unless(gzip:read())
  if start:find(TAR) then
    refuse(start)
  elseif not idx.recognises(start) then
    failure.unless(gzip:read()) -- which fails if that start was all that a cut left
    failure.raise("EOPNOTSUPP", "it is compressed with gzip, and is not IDX: decompress it")
  end
  return idx.load_gzip(gzip, start, size)
end

---@param file shstore.data.Input
---@return shstore.Storage
local function load_gzip(file)
  return failure.closing(failure.unless(native.open_gzip(file.path)), read_gzip, file.size)
end

---@param file shstore.data.Input
---@param mode? string
---@return shstore.Storage
local function load_npy(file, _, mode)
  local storage, message, code = shstore.load(file.path, { mode = mode })
  return storage or failure.raise(assert(code), "%s", failure.cause(assert(message), file.path))
end

---@param file shstore.data.Input
---@return fun(file: shstore.data.Input, left_out: table<string, string>, mode: string?): any
local function choose_reader(file)
  local start = file:start()
  if start:find "^\147NUMPY" then
    return load_npy
  elseif t7.recognises(start, file.size) then
    return t7.load
  elseif start:find "^....%z%z%z%z{" then
    return safetensors.load -- whose length may look like any of the signatures below
  elseif start:find "^PK\3\4" or start:find "^PK\5\6" then
    return npz.load
  elseif idx.recognises(start) then
    return idx.load
  elseif start:find "^\31\139" then
    return load_gzip
  elseif not start:find '^........{"' then
    refuse(start)
  end
  return safetensors.load -- with a length that it will refuse
end

---@param file shstore.data.Input
---@param mode? string
---@return any value
---@return table<string, string>? left_out
local function load_file(file, mode)
  local read, left_out = choose_reader(file), {}
  if mode == "shared" and read ~= safetensors.load and read ~= load_npy then
    failure.raise("EOPNOTSUPP", 'only safetensors and .npy can be mapped, which "shared" needs')
  end
  local value = read(file, left_out, mode)
  return value, next(left_out) and left_out or nil
end

---@param path string
---@param options? { mode: "read"|"private"|"shared"|nil }
---@return any value
---@return table<string, string>|string|nil left_out or the message
---@return string? code
function files.load(path, options)
  failure.check_path(path)
  local mode = check.options(options, { "mode" }).mode
  if mode ~= nil then
    check.choice(mode, "mode", { "read", "private", "shared" })
  end
  return shstore.scope(failure.catch, path, function()
    return failure.closing(input.open(path), load_file, mode)
  end)
end

---@param storages any
---@param format table
---@return string[] names in order
local function check_storages(storages, format)
  local names = {}
  for name, storage in pairs(check.type(storages, "storages", "table")) do
    check.type(name, "each key of storages", "string")
    if not shstore.is_storage(storage) then
      check.refuse(storage, ("storages[%q]"):format(name), "a storage")
    end
    local is_text = native.is_utf8(name) and not name:find "%z"
    local obstacle = not is_text and "it is not UTF-8 text" or format.refuses_name(name)
    if obstacle then
      check.raise("cannot save a storage as %q: %s", name:sub(1, 100), obstacle)
    end
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

local BY_EXTENSION = { npz = npz, safetensors = safetensors }

---@param path string
---@param storages table<string, shstore.Storage>
---@return true?
---@return string? message
---@return string? code
function files.save(path, storages)
  local format = BY_EXTENSION[failure.check_path(path):lower():match "%.(%a+)$"]
  if not format then
    check.refuse(path, "path", "a name that ends in .npz or .safetensors")
  end
  local names = check_storages(storages, format)
  local function write(writer)
    format.save(writer, names, storages)
    return failure.unless(writer:publish())
  end
  return shstore.scope(failure.catch, path, function()
    return failure.closing(failure.unless(native.open_writer(path)), write)
  end)
end

return files
