--- The whole life of a child of `support.fork`.
local buffer = require "string.buffer"
local posix = require "spec.support.posix"

local function pack(...)
  return { n = select("#", ...), ... }
end

local function with_traceback(problem)
  return debug.traceback(tostring(problem), 2)
end

--- Calls `fn`, writes its results or its error to the file `report`, and exits.
return function(fn, report)
  local ok, result = xpcall(function()
    return buffer.encode { values = pack(fn()) }
  end, with_traceback)
  pcall(posix.write, report, ok and result or buffer.encode { error = result })
  posix.exit(ok and 0 or 1)
end
