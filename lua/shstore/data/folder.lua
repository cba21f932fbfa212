--- A folder for each class, with the samples anywhere below it.
local check = require "shstore.check"
local failure = require "shstore.data.failure"
local litter = require "shstore.data.litter"
local native = require "shstore.data.native"
local shstore = require "shstore"

local folder = {}

-- torchvision's.
local EXTENSIONS = { "jpg", "jpeg", "png", "ppm", "bmp", "pgm", "tif", "tiff", "webp" }

---@class shstore.data.Set
---@field paths shstore.Strings
---@field labels shstore.Storage
---@field classes string[]

---@class shstore.data.Folder
---@field path string
---@field real string with no link in it, and a slash at the end
---@field parent? shstore.data.Folder
---@field files string[]
---@field folders string[]

---@param extensions any
---@return string[] endings in lower case, each with its dot
local function check_extensions(extensions)
  if type(extensions) ~= "table" or #extensions == 0 then
    check.refuse(extensions, "extensions", 'a list such as { "jpg", "png" }')
  end
  local endings = {}
  for i = 1, #extensions do
    local extension = check.type(extensions[i], ("extensions[%d]"):format(i), "string")
    endings[i] = "." .. extension:lower():gsub("^%*?%.", "")
  end
  return endings
end

---@param name string
---@param endings string[]
---@return boolean
local function is_sample(name, endings)
  local lower = name:lower()
  for _, ending in ipairs(endings) do
    if lower:sub(-#ending) == ending then
      return not litter.is_hidden(name)
    end
  end
  return false
end

---@param path string
---@return string
local function with_slash(path)
  return path:sub(-1) == "/" and path or path .. "/"
end

--- Nil for a link to a folder that the walk is already inside, which would never end.
---@param path string
---@param parent? shstore.data.Folder
---@return shstore.data.Folder?
local function enter(path, parent)
  -- A relative path may be readable when the folders above the current one are not.
  local real, outer = with_slash(native.resolve(path) or path), parent
  while outer do
    if outer.real:sub(1, #real) == real then
      return nil
    end
    outer = outer.parent
  end
  local files, folders, code = native.list(path)
  if not files then
    failure.raise(code, "%s: %s", path, folders)
  end
  return { path = path, real = real, parent = parent, files = files, folders = folders }
end

---@param parent shstore.data.Folder
---@param name string
---@return shstore.data.Folder?
local function enter_child(parent, name)
  return not litter.is_hidden(name) and enter(with_slash(parent.path) .. name, parent) or nil
end

--- `top` and every folder below it, in the order of their whole paths, as torchvision has them.
---@param top shstore.data.Folder
---@return shstore.data.Folder[]
local function walk(top)
  local found = { top }
  for _, parent in ipairs(found) do
    for _, name in ipairs(parent.folders) do
      found[#found + 1] = enter_child(parent, name)
    end
  end
  table.sort(found, function(a, b)
    return a.path < b.path
  end)
  return found
end

---@param class shstore.data.Folder
---@param endings string[]
---@param paths string[] to which they are added
local function add_samples(class, endings, paths)
  local before = #paths
  for _, found in ipairs(walk(class)) do
    local prefix = found.path .. "/"
    table.sort(found.files)
    for _, name in ipairs(found.files) do
      paths[#paths + 1] = is_sample(name, endings) and prefix .. name or nil
    end
  end
  if #paths == before then
    local problem = "%s: this class has no file that ends in %s"
    failure.raise("ENOENT", problem, class.path, table.concat(endings, ", "))
  end
end

---@param path string
---@param endings string[]
---@return shstore.data.Set
local function find(path, endings)
  local root, classes, paths, ends = assert(enter(path)), {}, {}, { [0] = 0 }
  table.sort(root.folders)
  for _, name in ipairs(root.folders) do
    local class = enter_child(root, name)
    if class then
      add_samples(class, endings, paths)
      classes[#classes + 1], ends[#classes + 1] = name, #paths
    end
  end
  if #classes == 0 then
    failure.raise("ENOENT", "%s: it has no class folders, as in class/sample%s", path, endings[1])
  end
  local labels = shstore.new("int64", #paths, { zero = false })
  for label = 1, #classes do
    labels:slice(ends[label - 1] + 1, ends[label] - ends[label - 1]):fill(label):release()
  end
  return { paths = shstore.strings(paths), labels = labels, classes = classes }
end

---@param path string
---@param options? { extensions: string[]? }
---@return shstore.data.Set? set
---@return string? message
---@return string? code
function folder.find(path, options)
  failure.check_path(path)
  local extensions = check.options(options, { "extensions" }).extensions
  return failure.catch(
    nil,
    find,
    path,
    check_extensions(extensions == nil and EXTENSIONS or extensions)
  )
end

return folder
