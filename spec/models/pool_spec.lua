local spin = require "spec.models.spin"

local CONFIGURATIONS = spin.is_exhaustive
    and { "DEATHS=2", "DEATHS=1 CANCEL", "DEATHS=1 NOTIFIER", "DEATHS=0 JOBS=3" }
  or { "DEATHS=1", "DEATHS=1 CANCEL JOBS=1", "DEATHS=1 NOTIFIER JOBS=1" }

local BUGS = {
  "NOTIFIER_ARMED_LATE NOTIFIER DEATHS=0",
  "CALLER_LEFT_AFTER_DEATH JOBS=1",
  "CLAIM_BEFORE_NOTE JOBS=1",
  "CLAIM_WITHOUT_SWAP JOBS=1",
  "NO_SECOND_LOOK JOBS=1",
  "SLEEPERS_LEFT_AFTER_DEATH",
  "WAKE_UP_KEPT DEATHS=0",
  "WORKER_UNLISTS_SLEEPER",
}

describe("the model of a pool's queues", function()
  for _, macros in ipairs(CONFIGURATIONS) do
    it("runs each job once and leaves none waiting, with " .. macros, function()
      spin.verify("pool.pml", macros)
    end)
  end

  for _, bug in ipairs(BUGS) do
    it("catches the planted bug " .. bug:match "%S+", function()
      spin.refute("pool.pml", "BUG_" .. bug)
    end)
  end
end)
