local spin = require "spec.models.spin"

local BUGS = {
  "CHILD_HOLDS_FOR_ITSELF FORK",
  "GENERATION_KEPT",
  "HOLD_NOT_READ_AGAIN",
  "LOCK_TAKEN_FROM_THE_LIVING",
  "NO_RECOUNT",
  "SEATS_FREED_FIRST",
  "SEAT_TAKEN_BEFORE_LIT FORK",
  "SWEEP_BEFORE_UNDO",
  "UNHELD_BLOCK_PASSED_OVER",
}

describe("the model of the heap's holders", function()
  for _, macros in ipairs { spin.is_exhaustive and "DEATHS=3" or "DEATHS=2", "DEATHS=3 FORK" } do
    it("frees a block when nobody has it and no sooner, with " .. macros, function()
      spin.verify("heap.pml", macros)
    end)
  end

  for _, bug in ipairs(BUGS) do
    it("catches the planted bug " .. bug:match "%S+", function()
      spin.refute("heap.pml", "BUG_" .. bug)
    end)
  end
end)
