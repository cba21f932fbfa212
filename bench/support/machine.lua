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

-- A virtual machine may give CPUs of different generations the same name.
local function name_processor()
  local info = read_file "/proc/cpuinfo"
  local name = info:match "model name%s*: ([^\n]*)" or jit.arch
  local vectors = info:find " avx512f " and "AVX-512" or info:find " avx2 " and "AVX2"
  return vectors and name .. " with " .. vectors or name
end

return function()
  if jit.os == "Windows" then
    return { arch = jit.arch, versions = { LuaJIT = jit.version:match "%d.*" } }
  end
  return {
    processor = name_processor(),
    arch = jit.arch,
    cores = count_cores(),
    versions = {
      Linux = read_file("/proc/sys/kernel/osrelease"):match "[%d.]*%d",
      LuaJIT = jit.version:match "%d.*",
    },
  }
end
