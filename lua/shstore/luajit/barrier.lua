--- A call across which LuaJIT's compiler moves no read or write of FFI memory. It costs one store.
---
--- The compiler takes two liberties that this ends. It assumes that pointers of different types
--- never meet. And on x86-64 it may put off a read until its value is first used, past any FFI call
--- but never past a store. So each FFI call that writes, frees or publishes memory comes after one.
local ffi = require "ffi"

local fill, byte = ffi.fill, ffi.new "char[1]"

return function()
  fill(byte, 1)
end
