--- Epochs of JPEGs beside torchvision, webdataset and DALI, for compare.lua.
local bench = require "bench.support"
local cases = require "bench.cases.image"
local peer = require "bench.peers.peer"
local support = require "spec.support"

local PYTHON = os.getenv "SHSTORE_PYTHON" or "python3"
local DALI_PYTHON = os.getenv "SHSTORE_DALI_PYTHON" or PYTHON

-- Both peers are at their best when malloc reuses its pages.
local MALLOC = { "MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=4000000000" }

---@param name string
---@param python string
---@param script string
---@return bench.Peer?
local function start(name, python, script)
  if not support.run({ "sh", "-c", 'command -v "$0"', python }).ok then
    return bench.skip(name, python .. " was not found")
  end
  local path = support.root .. "/bench/peers/" .. script
  return peer.start(name, { "env", MALLOC[1], MALLOC[2], python, "-B", path })
end

---@param compare fun(comparison: bench.Comparison, entrants: table[])
return function(compare)
  for _, form in ipairs(cases.FORMS) do
    local folder, shards, root = cases.comparisons(form)
    if folder and shards then
      local torchvision = start("torchvision", PYTHON, "torchvision_peer.py")
      local dali = start("DALI", DALI_PYTHON, "dali_peer.py")
      compare(folder, {
        { torchvision, "folder " .. root, faster = 2.5 },
        { dali, "folder " .. root, name = "DALI on the CPU", faster = 2.5 },
      })
      compare(shards, { { torchvision, "shards " .. root, name = "webdataset", faster = 2.5 } })
      for _, started in pairs { torchvision, dali } do
        started:stop()
      end
    end
  end
end
