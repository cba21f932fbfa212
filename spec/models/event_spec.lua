local support = require "spec.support"

local BUGS = { "ADVANCE_OVER_SLEEPERS", "CLEAR_WITHOUT_WAKING", "ENDLESS_NAP", "WORK_LEFT_BEHIND" }

--- Searches every state of the model, and gives the number of errors and of states.
local function verify(define)
  support.require_program "spin"
  support.allow_seconds(150)
  local script = 'spin "$1" -a "$0" && cc -O1 -w -DSAFETY -o pan pan.c && ./pan -E -m100000'
  local model = support.root .. "/spec/models/event.pml"
  local options = { cwd = support.tmpdir(), env = { LD_PRELOAD = false } }
  local report = support.start({ "sh", "-c", script, model, "-D" .. define }, options):get(120)
  assert.no.matches("max search depth too small", report)
  return tonumber(report:match "errors: (%d+)"), report:match "(%d+) states, stored", report
end

describe("the model of sleeping and waking", function()
  it("loses no wake-up, whoever dies and whenever", function()
    local errors, states, report = verify("DEATHS=" .. (os.getenv "SPEC_DEATHS" or 1))
    assert.equal(0, errors, report)
    support.note("%s states explored", states)
  end)

  for _, bug in ipairs(BUGS) do
    it("catches the planted bug " .. bug, function()
      assert.matches("assertion violated", (select(3, verify("BUG_" .. bug))))
    end)
  end
end)
