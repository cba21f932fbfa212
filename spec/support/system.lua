--- The system that the specs run on. What differs is in the folder that is named for it.
local system = { is_windows = jit.os == "Windows" }

function system.load(part)
  return require(("spec.support.%s.%s"):format(jit.os:lower(), part))
end

--- On Windows, makes the spec pending, or the rest of its `describe` or file.
---@param what string what it needs, such as "fork"
function system.require_linux(what)
  if system.is_windows then
    error(what .. " is not available on Windows", 0)
  end
end

return system
