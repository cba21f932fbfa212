--- shstore.data beside PyTorch's pad_sequence and torchvision's ImageFolder, for compare.lua.
local cases = require "bench.cases.data"
local peer = require "bench.peers.peer"
local support = require "spec.support"

local PYTHON = os.getenv "SHSTORE_PYTHON" or "python3"
local SCRIPT = support.root .. "/bench/peers/data_peer.py"

---@param compare fun(comparison: bench.Comparison, entrants: table[])
return function(compare)
  for _, row in ipairs {
    { cases.tokens, work = "tokens", name = "PyTorch's pad_sequence", faster = 5 },
    { cases.folder, work = "folder", name = "ImageFolder", faster = 1 },
  } do
    row[1](function(comparison, directory)
      local pytorch = peer.start("PyTorch", { "env", PYTHON, "-B", SCRIPT })
      local work = row.work .. " " .. directory
      comparison.targets = pytorch
        and comparison.cases[2]
        and {
          { case = comparison.cases[2].name, against = row.name, faster = row.faster },
        }
      compare(comparison, { { pytorch, work, name = row.name, faster = row.faster } })
      if pytorch then
        pytorch:stop()
      end
    end)
  end
end
