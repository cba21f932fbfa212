local spin = require "spec.models.spin"

describe("the model of a worker's choice of job", function()
  it("passes over no earlier job of the same priority or a higher one", function()
    spin.verify("order.pml", "")
  end)

  for _, bug in ipairs { "HIGH_READ_FIRST", "COMMON_READ_ONCE" } do
    it("catches the planted bug " .. bug, function()
      spin.refute("order.pml", "BUG_" .. bug)
    end)
  end
end)
