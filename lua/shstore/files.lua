--- Arrays in files: NumPy's .npy, and the raw form of Torch7 and PyTorch.
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.files"

---@alias shstore.File string|integer|file* a path, a descriptor or a Lua file

---@class shstore.LoadOptions: shstore.NewOptions
---@field mode? "read"|"private"|"shared" maps the file instead of reading it

---@class shstore.Storage
--- Writes a NumPy `.npy` file. A path is replaced atomically.
---@field save fun(self, file: shstore.File): shstore.Storage?, string?, string?
--- Writes the raw form of Torch7 and PyTorch: a count, and then the elements.
---@field write fun(self, file: shstore.File): shstore.Storage?, string?, string?

methods.save = native.save
methods.write = native.write

return { load = native.load, read = native.read }
