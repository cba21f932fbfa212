--- Supplies Torch7's `threads` and `tds`: run `luajit -l shstore.compat script.lua`.
require "shstore"
local check = require "shstore.check"

local SUPPLIERS = {
  threads = function()
    return require "shstore.threads"
  end,
  ["threads.threads"] = function()
    return require("shstore.threads").Threads
  end,
  ["threads.safe"] = function()
    return require("shstore.threads").safe
  end,
  ["threads.queue"] = function()
    return require "shstore.threads.queue"
  end,
  ["threads.serialize"] = function()
    return require("shstore.threads.serialization").as_module "threads.serialize"
  end,
  ["threads.sharedserialize"] = function()
    return require("shstore.threads.serialization").as_module "threads.sharedserialize"
  end,
}

for name in pairs(SUPPLIERS) do
  if package.loaded[name] then
    check.raise("Torch7's %s is already loaded; load shstore.compat before it", name)
  end
end

for name, supplier in pairs(SUPPLIERS) do
  package.preload[name] = supplier
end

-- A program that has loaded Torch7's own tds keeps it, and cannot share its objects.
package.preload.tds = function()
  return require "shstore.tds"
end
for module, class in pairs { hash = "Hash", vec = "Vec", atomic = "AtomicCounter" } do
  package.preload["tds." .. module] = function()
    return require("shstore.tds")[class]
  end
end

return true
