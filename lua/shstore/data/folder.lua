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
---@field files string[] their paths, sorted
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

---@param path string
---@return string
local function name_of(path)
  return path:match "^.*/(.*)"
end

--- A folder's names end in few ways, so each way is judged once.
---@param endings string[]
---@return fun(path: string): boolean
local function sample_test(endings)
  local longest, may_be_litter = 0, false
  for _, ending in ipairs(endings) do
    longest, may_be_litter = math.max(longest, #ending), may_be_litter or litter.may_end_in(ending)
  end
  local matches = setmetatable({}, {
    __index = function(known, tail)
      known[tail] = false
      for _, ending in ipairs(endings) do
        known[tail] = known[tail] or tail:sub(-#ending):lower() == ending
      end
      return known[tail]
    end,
  })
  return function(path)
    return matches[path:sub(-longest)] and not (may_be_litter and litter.is_litter(name_of(path)))
  end
end

---@param path string
---@return string
local function with_slash(path)
  return (path == "" or path:sub(-1) == "/") and path or path .. "/"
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
  local files, folders, code = native.list(with_slash(path))
  if not files then
    failure.raise(code, "%s: %s", path, folders)
  end
  return { path = path, real = real, parent = parent, files = files, folders = folders }
end

---@param parent shstore.data.Folder
---@param path string
---@return shstore.data.Folder?
local function enter_child(parent, path)
  return not litter.is_litter(name_of(path)) and enter(path, parent) or nil
end

--- `top` and every folder below it, in the order of their whole paths, as torchvision has them.
---@param top shstore.data.Folder
---@return shstore.data.Folder[]
local function walk(top)
  local found = { top }
  for _, parent in ipairs(found) do
    for _, path in ipairs(parent.folders) do
      found[#found + 1] = enter_child(parent, path)
    end
  end
  table.sort(found, function(a, b)
    return a.path < b.path
  end)
  return found
end

---@param class shstore.data.Folder
---@param is_sample fun(name: string): boolean
---@param paths string[] to which they are added
local function add_samples(class, is_sample, paths)
  local count = #paths
  for _, found in ipairs(walk(class)) do
    for _, path in ipairs(found.files) do
      if is_sample(path) then
        count = count + 1
        paths[count] = path
      end
    end
  end
end

---@param path string
---@param endings string[]
---@return shstore.data.Set
local function find(path, endings)
  local root, classes, paths, ends = assert(enter(path)), {}, {}, { [0] = 0 }
  local is_sample = sample_test(endings)
  for _, class_path in ipairs(root.folders) do
    local class = enter_child(root, class_path)
    if class then
      add_samples(class, is_sample, paths)
      if #paths == ends[#classes] then
        local problem = "%s: this class has no file that ends in %s"
        failure.raise("ENOENT", problem, class.path, table.concat(endings, ", "))
      end
      classes[#classes + 1], ends[#classes + 1] = name_of(class_path), #paths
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
