-- What is meant for a machine with a GPU must not rot on those without one.
local gpu = require "spec.cuda.gpu"
local support = require "spec.support"

describe("the GPU benchmark", function()
  it("runs to its end on the test double", function()
    local quick = { BENCH_ROUNDS = 1, BENCH_SECONDS = 1e-6, SHSTORE_PYTHON = "false" }
    local env = gpu.environment { double = true, env = quick }
    local script = support.root .. "/bench/gpu/cuda.lua"
    local output = support.start(script, { env = env, args = { 2 } }):get()
    assert.matches("allocate.*share.*open and close.*shstore, pinned", output)
  end)
end)
