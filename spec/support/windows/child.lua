--- The script of a child of `support.fork`. Its arguments are three handles that it inherits: a
--- file with its function, a file for its report, and a pipe to close once it holds its upvalues.
local forked = require "spec.support.forked"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local win32 = require "spec.support.windows.win32"

local function inherited(index)
  return win32._open_osfhandle(tonumber(arg[index]), 0)
end
local request, report, ready = inherited(1), inherited(2), inherited(3)

-- busted's assert takes longer to load than most children live.
local plain_assert = assert
_G.assert = setmetatable({}, {
  __call = function(_, ...)
    return plain_assert(...)
  end,
  __index = function(_, name)
    return require("luassert")[name]
  end,
})

forked(function()
  local fn, channel = unpack(assert(shstore.decode(posix.contents(request), { functions = true })))
  channel:release()
  posix.C.close(request)
  posix.C.close(ready)
  return fn()
end, report)
