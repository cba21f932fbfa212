--- Arrays in files: NumPy's .npy, and the raw form of Torch7 and PyTorch.
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.files"

methods.save = native.save
methods.write = native.write

return { load = native.load, read = native.read }
