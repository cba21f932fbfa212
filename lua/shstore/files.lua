--- Arrays in files: NumPy's .npy, and the raw form of Torch7 and PyTorch.
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.files"

---@class shstore.Storage
---@field save fun(self, file: string|integer|file*): shstore.Storage?, string?, string?
---@field write fun(self, file: string|integer|file*): shstore.Storage?, string?, string?

methods.save = native.save
methods.write = native.write

return { load = native.load, read = native.read }
