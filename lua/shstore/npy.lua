--- NumPy's .npy files.
local native = require "shstore.native.files"

require("shstore.native.storage").methods.save = native.save

return { load = native.load }
