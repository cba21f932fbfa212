--- Removing names. They are made by the `name` option and by `share`, and found by `open`.
local native = require "shstore.native.names"

return {
  --- Removes a name. Those who have it mapped keep their data.
  ---@type fun(name: string): true?, string?, string?
  unlink = native.unlink,
}
