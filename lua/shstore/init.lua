--- Typed arrays shared between processes with no copies.
if not pcall(require, "jit") then
  error("shstore needs LuaJIT 2.1, but this is " .. _VERSION .. ". Run the program with luajit.", 0)
end

local shstore = {}

-- Each part returns a table of the public names that it provides.
local parts = {
  "storage",
  "sharing",
  "mapping",
  "names",
  "files",
  "serializer",
  "channel",
  "sync",
  "strings",
  "pool",
  "loader",
  "cuda",
}

for _, part in ipairs(parts) do
  for name, value in pairs(require("shstore." .. part)) do
    shstore[name] = value
  end
end

return shstore
