--- Loads the C half of an add-on, which is built only where its libraries are installed.
require "shstore"
local jit = require "jit"

local addon = {}

local NOT_BUILT = "shstore.%s was not built. Install its libraries (on Debian: apt-get install %s),"
  .. " then build shstore again or install the rock shstore-addons."

---@param name string the add-on, such as "image"
---@param packages string what it needs, by Debian's names
---@return table
function addon.load(name, packages)
  local module = ("shstore.%s.native"):format(name)
  if jit.os == "Windows" then
    error(("shstore.%s is not available on Windows"):format(name), 0)
  end
  for _, searcher in ipairs(package.loaders) do
    if type(searcher(module)) == "function" then
      return (require(module))
    end
  end
  error(NOT_BUILT:format(name, packages), 0)
end

return addon
