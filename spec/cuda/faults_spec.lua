local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"
local support = require "spec.support"
local work = require "spec.cuda.work"

local ERRORS = { cudaErrorMemoryAllocation = 2, cudaErrorUnknown = 999 }

-- Runs `attempt` with the first call to the runtime failing, then the second, and so on.
local function fail_each_call(name, attempt)
  for spared = 0, math.huge do
    local fired
    attempt(function(action, ...)
      gpu.runtime().double_fail(nil, spared, ERRORS[name])
      local ok, result = pcall(action, ...)
      fired = not gpu.runtime().double_cancel_failure()
      assert(ok or (fired and result:find(name)), result)
      return ok and result
    end)
    if not fired then
      return spared
    end
  end
end

describe("a call to the CUDA runtime that fails", function()
  for name in pairs(ERRORS) do
    it(
      "with " .. name .. " is reported by that name or recovered from, and leaks nothing",
      gpu.case({ double = true }, function()
        collectgarbage "stop"
        local calls = fail_each_call(name, function(under_failure)
          under_failure(work.alone)
          gpu.runtime().cudaSetDevice(0)
          work.alone()
          gpu.assert_clean()
          collectgarbage "stop"
        end)
        support.note("failed each of %d runtime calls with %s", calls, name)
      end)
    )

    it(
      "with " .. name .. " leaves a message that is being received good for another try",
      gpu.case({ double = true }, function()
        local exporter = gpu.peer(work.exporter)
        fail_each_call(name, function(under_failure)
          local message = exporter:ask(true)
          local storage = under_failure(work.receive, message)
          if not storage then
            shstore.discard(exporter:ask(true))
            storage = work.receive(message)
          end
          assert.equal(4, storage[1])
          storage:release()
          gpu.runtime().cudaSetDevice(0)
          gpu.assert_clean()
        end)
        exporter:send(false)
        exporter.child:get()
      end)
    )
  end

  it(
    "while CUDA starts is tried again by the next use",
    gpu.case({ double = true }, function()
      require("ffi").load(gpu.double, true).double_fail("cudaGetDeviceCount", 0, 999)
      assert.matches("cudaErrorUnknown", select(2, shstore.cuda.available()))
      assert.is_true(shstore.cuda.available())
    end)
  )
end)
