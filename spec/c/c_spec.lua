local support = require "spec.support"

local STATUS_PENDING = 77
-- A command to run programs built for another CPU, and where those or musl's programs are.
local emulator = os.getenv "SPEC_EMULATOR"
local programs = (os.getenv "SPEC_C_BUILD" or support.build) .. "/spec/c/"

local function run(program, test)
  local command = { programs .. program, test }
  if emulator then
    table.insert(command, 1, emulator)
  end
  -- With no Lua heap to hide pointers from it, LeakSanitizer can be trusted here.
  return support.run(command, { env = { ASAN_OPTIONS = "allocator_may_return_null=1" } })
end

for _, file in ipairs(support.list_directory "spec/c") do
  local program = file:match "^(.*_test)%.c$"
  if program then
    describe("in C, " .. program:gsub("_test$", ":"), function()
      for test in support.read_file("spec/c/" .. file):gmatch "\nTEST%(([%w_]+)%)" do
        it((test:gsub("_", " ")), function()
          local outcome = run(program, test)
          if outcome.status == STATUS_PENDING then
            pending(outcome.stderr)
          end
          assert(outcome.ok, outcome.stderr .. (outcome.signal or ""))
        end)
      end
    end)
  end
end
