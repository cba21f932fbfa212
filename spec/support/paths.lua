--- Where the checkout, the build under test and the interpreter are.
local posix = require "spec.support.posix"

local function absolute(path)
  path = path:gsub("\\", "/")
  return path:find "^%a?:?/" and path or posix.cwd() .. "/" .. path:gsub("^%./", "")
end

local this_file = absolute(debug.getinfo(1, "S").source:sub(2))

return {
  root = this_file:match "^(.*)/spec/support/paths%.lua$",
  build = absolute(os.getenv "SHSTORE_BUILD" or "build"),
  luajit = posix.program(),
}
