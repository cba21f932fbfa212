--- Runs Spin on the models in this directory.
local support = require "spec.support"

local spin = {}

local SCRIPT = [[
  optimisation=$1 && shift && spin "$@" -a "$0" &&
    cc "$optimisation" -w -DSAFETY -o pan pan.c && ./pan -E -n -m100000
]]

--- Whether to search the larger configurations too, which take minutes and gigabytes.
spin.is_exhaustive = os.getenv "SPEC_EXHAUSTIVE" ~= nil

---@param macros string such as "DEATHS=2 FORK"
---@return string report
local function search(model, macros, optimisation)
  support.require_program "spin"
  local seconds = spin.is_exhaustive and 3600 or 150
  support.allow_seconds(seconds + 10)
  local command = { "sh", "-c", SCRIPT, support.root .. "/spec/models/" .. model, optimisation }
  for macro in macros:gmatch "%S+" do
    command[#command + 1] = "-D" .. macro
  end
  local options = { cwd = support.tmpdir(), env = { LD_PRELOAD = false } }
  return support.start(command, options):get(seconds)
end

--- Raises unless a search of every state finds nothing wrong.
---@param optimisation? string "-O0" where optimising takes longer than the search
function spin.verify(model, macros, optimisation)
  local report = search(model, macros, optimisation or "-O1")
  local is_whole = not report:find "not completed" and not report:find "depth too small"
  assert(is_whole and report:find "errors: 0", report)
  support.note("%s %s: %s states", model, macros, report:match "(%S+) states, stored")
end

--- Raises unless one of the model's own assertions fails. The search is short, so compiling the
--- verifier is what takes the time.
function spin.refute(model, macros)
  local report = search(model, macros, "-O0")
  assert(report:find "assertion violated" and not report:find "invalid array index", report)
end

return spin
