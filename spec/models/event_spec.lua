local spin = require "spec.models.spin"

local BUGS = { "ADVANCE_OVER_SLEEPERS", "CLEAR_WITHOUT_WAKING", "ENDLESS_NAP", "WORK_LEFT_BEHIND" }

describe("the model of sleeping and waking", function()
  it("loses no wake-up, whoever dies and whenever", function()
    spin.verify("event.pml", spin.is_exhaustive and "DEATHS=2" or "DEATHS=1")
  end)

  for _, bug in ipairs(BUGS) do
    it("catches the planted bug " .. bug, function()
      spin.refute("event.pml", "BUG_" .. bug)
    end)
  end
end)
