--- Describes the machine, for the record that goes with its figures.
local read_file = require("spec.support.files").read_file

local function count_cores()
  local count = 0
  local allowed = read_file("/proc/self/status"):match "Cpus_allowed_list:%s*(%S+)"
  for first, last in allowed:gmatch "(%d+)%-?(%d*)" do
    count = count + (tonumber(last) or first) - first + 1
  end
  return count
end

return function()
  return {
    processor = read_file("/proc/cpuinfo"):match "model name%s*: ([^\n]*)" or jit.arch,
    arch = jit.arch,
    cores = count_cores(),
    versions = {
      Linux = read_file("/proc/sys/kernel/osrelease"):match "[%d.]*%d",
      LuaJIT = jit.version:match "%d.*",
    },
  }
end
