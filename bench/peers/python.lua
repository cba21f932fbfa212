--- The Python package beside PyTorch, with both timed in Python, for compare.lua.
local bench = require "bench.support"
local images = require "bench.cases.image"
local start = require "bench.peers.start"
local support = require "spec.support"

local FASHION = "Fashion-MNIST epoch, in Python"
local ECHO = "A 4 KiB array there and back, in Python"

---@param compare fun(comparison: bench.Comparison, entrants: table[])
---@param pytorch bench.Peer?
return function(compare, pytorch)
  local ours
  ---@param name string
  ---@return boolean
  local function can_run(name)
    if ours == nil and bench.is_wanted(name) then
      local path = ("PYTHONPATH=%s/python/site"):format(support.build)
      ours = start.python("shstore in Python", "shstore_peer.py", { path }) or false
    end
    return ours and bench.is_wanted(name)
  end

  for _, form in ipairs(images.FORMS) do
    local name = ("JPEG epoch, %s, in Python"):format(form.name)
    local set = can_run(name) and images.data_set(name, form)
    local torchvision = set and start.torchvision()
    if torchvision then
      local work = "folder " .. set.root
      local cases = { ours:best(work, "shstore.Loader") }
      compare(
        { name = name, items = images.COUNT, rounds = 5, cases = cases },
        { { torchvision, work, faster = 2.5 } }
      )
      torchvision:stop()
    end
  end

  if can_run(FASHION) then
    local work = "epoch 256 60000 28 28"
    compare(
      { name = FASHION, items = 60000, rounds = 7, cases = { ours:best(work, "shstore.Loader") } },
      { { pytorch, work, name = "PyTorch at its best", faster = 2 } }
    )
  end

  if can_run(ECHO) then
    local cases = {
      ours:best("echo 4096 torch", "shstore.Channel"),
      ours:best("echo 4096 numpy", "shstore.Channel, with NumPy"),
    }
    compare({ name = ECHO, latency = true, cases = cases }, {
      { pytorch, "echo 4096", name = "torch.multiprocessing", faster = 10 },
      { pytorch, "copies 4096", name = "NumPy copies through a pipe" },
    })
  end

  if ours then
    ours:stop()
  end
end
