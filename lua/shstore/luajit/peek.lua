--- The Lua half of the check in csrc/lua/luajit/peek.c.
local ffi = require "ffi"

local peek = {}

local function new_closure()
  local count = 0
  return function()
    count = count + 1
  end
end

--- Two closures of one prototype and one of another. It gives nothing on a build with 32-bit object
--- references, whose objects C must not try to read.
---@return function?, function?, function?
function peek.samples()
  if ffi.abi("gc64") then
    return new_closure(), new_closure(), new_closure
  end
end

return peek
