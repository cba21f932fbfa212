local support = require "spec.support"

local SECONDS = tonumber(os.getenv "SOAK_SECONDS") or 15
-- For the last storm and round, and for a hang to be reported.
local SPARE_SECONDS = 120

describe("mixed load under random kills and stops", function()
  it("never hangs, gives no wrong value and leaks nothing", function()
    if not os.getenv "SPEC_PRIVATE_SHM" and not support.is_windows then
      pending "without a /dev/shm of its own, the manager that it kills might serve other programs"
    end
    support.allow_seconds(SECONDS + 2 * SPARE_SECONDS)
    local options = { args = { SECONDS }, env = { SHSTORE_GRACE = 0.1 } }
    local soak = support.start(support.root .. "/spec/soak/rounds.lua", options)
    support.note("%s", soak:get(SECONDS + SPARE_SECONDS))
  end)
end)
