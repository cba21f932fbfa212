--- Runs busted in the interpreter that runs this file, whichever Lua busted was installed for.
package.path = package.path .. ";/usr/share/lua/5.1/?.lua;/usr/share/lua/5.1/?/init.lua"
if jit.os == "Windows" then
  require "spec.support.windows.busted"
else
  local multiarch = jit.arch == "arm64" and "aarch64" or "x86_64"
  package.cpath = package.cpath .. ";/usr/lib/" .. multiarch .. "-linux-gnu/lua/5.1/?.so"
end

table.insert(arg, 1, "--ignore-lua")
require "busted.runner" { standalone = false }
