--- A training loop with the habits of programs written for Torch7. It knows nothing of shstore.
local Threads = require "threads"
local torch = require "torch"

Threads.serialization "threads.sharedserialize"

local BATCH_SIZE = 8

local dataset = require("spec.torch7.loader.pictures").Pictures(50)

local pool, sizes = Threads(3, function()
  require "spec.torch7.loader.pictures"
end, function()
  _G.dataset, _G.augment = dataset, require("paths").dofile "augment.lua"
  return dataset:size()
end)

local function load_batch(indices)
  local count = indices:size(1)
  local input, target = _G.torch.FloatTensor(count, 3, 8, 8), _G.torch.IntTensor(count)
  for row, index in ipairs(indices:totable()) do
    local sample = _G.dataset:get(index)
    input[row]:copy(_G.augment(sample.input))
    target[row] = sample.target
  end
  collectgarbage()
  return { input = input, target = target }
end

local function epoch()
  local size, first, batch = sizes[1][1], 1, nil
  local order = torch.randperm(size)
  local function top_up()
    while first <= size and pool:acceptsjob() do
      local indices = order:narrow(1, first, math.min(BATCH_SIZE, size - first + 1))
      pool:addjob(load_batch, function(loaded)
        batch = loaded
      end, indices)
      first = first + BATCH_SIZE
    end
  end
  return function()
    top_up()
    if pool:hasjob() then
      pool:dojob()
      if pool:haserror() then
        pool:synchronize()
      end
      top_up()
      return batch
    end
  end
end

for number = 1, 2 do
  local seen, batches = torch.zeros(dataset:size()), 0
  for batch in epoch() do
    for row, target in ipairs(batch.target:totable()) do
      assert(batch.input[row]:floor():eq(target):all(), "a picture has another's label")
      seen[target] = seen[target] + 1
    end
    batches = batches + 1
  end
  print(("epoch %d: %d batches, %d samples"):format(number, batches, seen:eq(1):sum()))
end
