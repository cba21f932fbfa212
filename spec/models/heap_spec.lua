local spin = require "spec.models.spin"

local BUGS = {
  "CHILD_HOLDS_FOR_ITSELF FORK",
  "COUNTED_IN_HAND_LATE",
  "COUNTED_OUT_EARLY",
  "ERASED_BY_A_STORE UNLOCKED",
  "FILTER_SET_LATE",
  "GENERATION_KEPT",
  "HOLD_NOT_READ_AGAIN",
  "LENDER_SWEPT FORK LEND",
  "LOCK_NOT_NOTED",
  "LOCK_TAKEN_FROM_THE_LIVING",
  "NO_RECOUNT",
  "ONLY_MARKED_SWEPT UNLOCKED",
  "SEATS_FREED_FIRST",
  "SEAT_TAKEN_BEFORE_LIT FORK",
  "SWEEP_BEFORE_UNDO",
  "UNCOUNTED_SUBTRACTED UNLOCKED",
}

describe("the model of the heap's holders", function()
  local sending = spin.is_exhaustive and "DEATHS=3" or "DEATHS=2"
  for _, macros in ipairs { sending, "DEATHS=3 FORK", "DEATHS=3 FORK LEND" } do
    it("frees a block when nobody has it and no sooner, with " .. macros, function()
      spin.verify("heap.pml", macros)
    end)
  end

  it("does the same when a hold is added and erased without the lock", function()
    spin.verify(
      "heap.pml",
      spin.is_exhaustive and "DEATHS=3 UNLOCKED" or "DEATHS=1 UNLOCKED",
      "-O0"
    )
  end)

  for _, bug in ipairs(BUGS) do
    it("catches the planted bug " .. bug:match "%S+", function()
      spin.refute("heap.pml", "BUG_" .. bug)
    end)
  end
end)
