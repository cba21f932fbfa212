--- Finds the C library when the Lua files are there but `require` cannot reach the modules inside
--- it. LuaJIT looks for "shstore.native.x" in shstore.so, but a host's own searcher may not.

--- The library's opener, which puts every module in `package.preload`.
---@return function?
local function find_opener()
  for _, searcher in ipairs(package.loaders) do
    local opener = searcher "shstore"
    if type(opener) == "function" and debug.getinfo(opener, "S").what == "C" then
      return opener
    end
  end
end

--- A library cannot be loaded from inside a packed LÖVE game, so it is shipped beside it.
local function search_beside_game()
  local filesystem = package.loaded["love.filesystem"]
  if filesystem then
    local file = require("jit").os == "Windows" and "?.dll" or "?.so"
    package.cpath = ("%s;%s/%s"):format(package.cpath, filesystem.getSourceBaseDirectory(), file)
  end
end

return function()
  local opener = find_opener()
  if opener then
    opener()
  else
    search_beside_game()
  end
end
