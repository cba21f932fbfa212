--- Removing names. They are made by the `name` option and by `share`, and found by `open`.
local native = require "shstore.native.names"

return { unlink = native.unlink }
