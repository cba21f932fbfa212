--- A data set of 500x375 JPEGs, cut from the photographs in Debian's mate-backgrounds and
--- lomiri-wallpapers-16.04, whose copyright files name the photographers. It is kept in the build.
local image = require "shstore.image"
local pictures = require "spec.image.pictures"
local shstore = require "shstore"
local support = require "spec.support"

local photographs = {}

local SOURCES = "/usr/share/backgrounds/mate/nature/*.jpg /usr/share/backgrounds/*_by_*.jpg"
local SHARDS, PIECES_OF_EACH = 8, 76

---@param command string
---@param directory? string
---@return string output
local function shell(command, directory)
  return support.start({ "sh", "-ec", command }, { cwd = directory }):get()
end

---@return string[] paths empty if the packages are not installed
function photographs.find()
  local paths = {}
  for path in shell("ls " .. SOURCES .. " 2>/dev/null || true"):gmatch "[^\n]+" do
    paths[#paths + 1] = path
  end
  return paths
end

--- Each photograph is a class, and each shard has some of every class.
---@param root string
---@param count integer
---@param form table as for `pictures.jpeg`
local function write(root, count, form)
  local sources, out = photographs.find(), shstore.new("uint8", { 375, 500, 3 })
  local cut = image.transform {
    size = { 375, 500 },
    crop = "random",
    area = { 0.05, 0.6 },
    ratio = { 4 / 3, 4 / 3 },
    layout = "hwc",
  }
  math.randomseed(1)
  for first = 0, count - 1, PIECES_OF_EACH do
    local class = first / PIECES_OF_EACH
    local pixels = assert(image.load(sources[class % #sources + 1]))
    shell(("mkdir -p folder/%02d $(seq -f members/%%g %d)"):format(class, SHARDS), root)
    for number = first, math.min(first + PIECES_OF_EACH, count) - 1 do
      local jpeg = pictures.jpeg(cut:apply(pixels, out), form)
      local member = ("%s/members/%d/%05d"):format(root, number % SHARDS + 1, number)
      support.write_file(("%s/folder/%02d/%05d.jpg"):format(root, class, number), jpeg)
      support.write_file(member .. ".jpg", jpeg)
      support.write_file(member .. ".cls", tostring(class))
    end
    pixels:release()
  end
  shell('for n in *; do (cd "$n" && tar cf "../../$n.tar" *); done', root .. "/members")
  shell("rm -r members", root)
end

--- Makes the data set unless it is there, as class folders and as WebDataset shards.
---@param name string
---@param count integer
---@param form table as for `pictures.jpeg`
---@return { root: string, folder: string, shards: string[] }
function photographs.data_set(name, count, form)
  local root = ("%s/bench/photographs/%s-%d"):format(support.build, name, count)
  if not support.read_file(root .. "/complete") then
    support.start({ "sh", "-ec", 'rm -rf "$0"; mkdir -p "$0"', root }):get()
    write(root, count, form)
    support.write_file(root .. "/complete", "")
  end
  local shards = {}
  for i = 1, SHARDS do
    shards[i] = ("%s/%d.tar"):format(root, i)
  end
  return { root = root, folder = root .. "/folder", shards = shards }
end

return photographs
