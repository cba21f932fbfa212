--- Prepares to run busted from the Lua files that Debian installs.
local posix = require "spec.support.posix"

-- Before busted loads, so that it loads only once.
require("spec.support.windows.run").isolate()

-- All that busted uses of two of its C modules.
package.loaded["system.core"] = { gettime = posix.now, monotime = posix.now }
package.loaded["term.core"] = {
  isatty = function()
    return false
  end,
}
