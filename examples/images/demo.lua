-- demo.lua FOLDER PICTURE: loads a folder of class folders as for training on ImageNet, and saves
-- one augmented batch as a picture.
local data = require "shstore.data"
local image = require "shstore.image"
local shstore = require "shstore"

local FOLDER, PICTURE = ...
local SIDE, COLUMNS, ROWS, LEAST_SAMPLES = 224, 6, 2, 240

local set, problem = data.folder(FOLDER)
if not set then
  io.stderr:write(problem, "\n")
  os.exit(1)
end
print(("%s: %d images in %d classes"):format(FOLDER, #set.paths, #set.classes))

-- Bytes with their channels together, to be looked at. A network would take "float32" and "chw".
local augment =
  image.transform { size = SIDE, crop = "random", flip = true, quick = true, layout = "hwc" }

local loader = shstore.loader {
  size = math.max(#set.paths, LEAST_SAMPLES), -- a small folder is gone through several times
  batch_size = COLUMNS * ROWS,
  shuffle = true,
  scoped = true,
  zero = false,
  progress = true,
  fields = { image = { "uint8", SIDE, SIDE, 3 }, label = "int64" },
  sample = function(index, out)
    index = (index - 1) % #set.paths + 1
    augment:load(set.paths[index], out.image)
    out.label[1] = set.labels[index]
  end,
  on_error = function(_, message)
    print("skipped " .. message:match "[^\n]*")
  end,
}

local function side_by_side(images)
  local sheet = shstore.new("uint8", { ROWS * SIDE, COLUMNS * SIDE, 3 })
  for i = 0, images:size(1) - 1 do
    local top, left = math.floor(i / COLUMNS) * SIDE, i % COLUMNS * SIDE
    for y = 1, SIDE do
      sheet:row(top + y):slice(left + 1, SIDE):copy(images:row(i + 1):row(y))
    end
  end
  return sheet
end

local first
for batch in loader:epoch() do
  first = first or batch.image:keep()
end
local stats = loader:stats()
loader:close()

print(("%d crops, %.0f a second"):format(stats.samples, stats.samples / stats.wait_seconds))
assert(image.save(PICTURE, side_by_side(assert(first, "no image could be read"))))
print("One batch is in " .. PICTURE)
