--- Epochs of JPEGs beside torchvision, webdataset and DALI, for compare.lua.
local cases = require "bench.cases.image"
local start = require "bench.peers.start"

---@param compare fun(comparison: bench.Comparison, entrants: table[])
return function(compare)
  for _, form in ipairs(cases.FORMS) do
    local folder, shards, root = cases.comparisons(form)
    if folder and shards then
      local torchvision, dali = start.torchvision(), start.dali()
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
