-- The loader of train.py. Fashion-MNIST is by Zalando Research (Xiao, Rasul and Vollgraf, 2017),
-- under the MIT licence. Its labels count from 0 in the files, as PyTorch's do.
local data = require "shstore.data"

local folder, part = ...

local images = assert(data.load(("%s/%s-images-idx3-ubyte.gz"):format(folder, part)))
local labels = assert(data.load(("%s/%s-labels-idx1-ubyte.gz"):format(folder, part)))

return {
  size = #labels,
  batch_size = 256,
  shuffle = part == "train",
  seed = 1,
  workers = 2,
  scoped = true,
  zero = false,
  fields = { image = { "float32", 28, 28 }, label = "int64" },
  batch = function(indices, out)
    out.image:gather(images, indices, 1 / 255)
    out.label:gather(labels, indices)
  end,
}
