-- Workers measure Fashion-MNIST in shared memory, then feed a classifier for one epoch.
-- The data set is by Zalando Research (Xiao, Rasul and Vollgraf, 2017), under the MIT licence.
local shstore = require "shstore"

local FOLDER = os.getenv "FASHION_MNIST" or "/usr/share/datasets/fashion-mnist"
local SIDE, PIXELS, LEARNING_RATE = 28, 28 * 28, 0.005
-- stylua: ignore
local CLASSES = {
  "T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot",
}

local function read_idx(name)
  local idx, problem = require("shstore.data").load(("%s/%s-ubyte.gz"):format(FOLDER, name))
  return idx or error(problem .. ": `make demo` installs Fashion-MNIST", 0)
end

local function map_idx(name, header_bytes)
  local path = ("%s/%s-ubyte"):format(FOLDER, name)
  return assert(shstore.map("uint8", path, { offset = header_bytes }))
end

local function read_set(name)
  if jit.os == "Windows" then -- which has no shstore.data, so unpack the files first
    local labels = map_idx(name .. "-labels-idx1", 8)
    return map_idx(name .. "-images-idx3", 16):reshape { #labels, SIDE, SIDE }, labels
  end
  return read_idx(name .. "-images-idx3"), read_idx(name .. "-labels-idx1")
end

local images, labels = read_set "train"

-- Statistics. The workers read the caller's own memory, and add to its totals.

local totals, per_class = shstore.new("int64", 2), shstore.new("int32", #CLASSES)
local pool = shstore.pool()
pool:parallel_for(#labels, function(first, last)
  local sum, squares = 0, 0
  for i = (first - 1) * PIXELS + 1, last * PIXELS do
    local pixel = images[i]
    sum, squares = sum + pixel, squares + pixel * pixel
  end
  totals:atomic_add(1, sum)
  totals:atomic_add(2, squares)
  for i = first, last do
    per_class:atomic_add(labels[i] + 1, 1)
  end
end)
pool:close()

local mean = totals[1] / #images / 255
local deviation = math.sqrt(totals[2] / #images / 255 ^ 2 - mean ^ 2)
print(("Fashion-MNIST, by Zalando Research: %d images, pixel sum %d"):format(#labels, totals[1]))
print(("mean %.6f, standard deviation %.6f"):format(mean, deviation))
print("images per class: " .. table.concat(per_class:totable(), " "))

print("\nThe first is a " .. CLASSES[labels[1] + 1] .. ":")
for y = 1, SIDE, 2 do
  for _, pixel in ipairs(images:row(1):row(y):totable()) do
    local shade = 1 + math.floor(pixel / 26)
    io.write((" .:-=+*#%@"):sub(shade, shade))
  end
  io.write "\n"
end

-- Loading. The workers write normalised float32 images straight into each batch.

local function loader_for(set_images, set_labels, progress)
  return shstore.loader {
    size = #set_labels,
    batch_size = 256,
    workers = 2,
    shuffle = true,
    seed = 1,
    scoped = true, -- each batch is released as the next is asked for
    zero = false,
    progress = progress,
    fields = { image = { "float32", SIDE, SIDE }, class = "int64" },
    batch = function(indices, out)
      out.image:gather(set_images, indices, 1 / 255 / deviation, -mean / deviation)
      out.class:gather(set_labels, indices, 1, 1) -- from 1
    end,
  }
end

local dry_run = loader_for(images, labels)
local next_batch = dry_run:epoch()
repeat
until not next_batch()
local stats = dry_run:close():stats()
print(("The loader alone: %.0f samples a second"):format(stats.samples / stats.wait_seconds))

-- Training. A softmax classifier, by stochastic gradient descent.

local weights, chances = shstore.new("float64", { #CLASSES, PIXELS }), {}

local function predict(image)
  local best, total = 1, 0
  for class = 1, #CLASSES do
    local weight, score = weights:data() + (class - 1) * PIXELS, 0
    for i = 0, PIXELS - 1 do
      score = score + weight[i] * image[i]
    end
    chances[class] = math.exp(score)
    best, total = chances[class] > chances[best] and class or best, total + chances[class]
  end
  return best, total
end

local function learn(image, truth, rate)
  local _, total = predict(image)
  for class = 1, #CLASSES do
    local weight = weights:data() + (class - 1) * PIXELS
    local step = rate * ((class == truth and 1 or 0) - chances[class] / total)
    for i = 0, PIXELS - 1 do
      weight[i] = weight[i] + step * image[i]
    end
  end
end

local train = loader_for(images, labels, true)
for batch, indices in train:epoch() do
  local rate = LEARNING_RATE * (1 - train:stats().samples / #labels)
  for i = 1, #indices do
    learn(batch.image:row(i):data(), batch.class[i], rate)
  end
end
train:close()

local test, correct = loader_for(read_set "t10k"), 0
for batch, indices in test:epoch() do
  for i = 1, #indices do
    correct = correct + (predict(batch.image:row(i):data()) == batch.class[i] and 1 or 0)
  end
end
print(
  ("After one epoch: test accuracy %.1f%%"):format(100 * correct / test:close():stats().samples)
)
print(("Training waited %.3f seconds for data"):format(train:stats().wait_seconds))
