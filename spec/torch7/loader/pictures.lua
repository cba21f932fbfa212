--- A data set as a Torch7 class. Every pixel of picture i is i.
local torch = require "torch"

local module = {}
local Pictures = torch.class("spec.Pictures", module)

function Pictures:__init(count)
  self.labels = torch.range(1, count):int()
end

function Pictures:size()
  return self.labels:size(1)
end

function Pictures:get(index)
  return { input = torch.FloatTensor(3, 8, 8):fill(index), target = self.labels[index] }
end

return module
