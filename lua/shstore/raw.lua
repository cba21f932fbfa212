--- The raw form of Torch7 and PyTorch: an element count, then the elements.
local native = require "shstore.native.files"

require("shstore.native.storage").methods.write = native.write

return { read = native.read }
