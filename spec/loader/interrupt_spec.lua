--- `luajit` turns Ctrl-C into an error raised from a hook. These raise one at each instruction.
local helpers = require "spec.loader.helpers"
local shstore = require "shstore"
local support = require "spec.support"

-- Every instruction takes a few seconds; this many are passed over by default.
local STRIDE = tonumber(os.getenv "SPEC_STRIDE") or 5

local function interrupt()
  debug.sethook()
  error "interrupted!"
end

local function is_interrupted_after(instructions, fn)
  local ok, problem = pcall(function()
    debug.sethook(interrupt, "", instructions)
    fn()
    debug.sethook()
  end)
  assert(ok or problem:find "^[^\n]*interrupted!", problem)
  return not ok
end

local function new_loader(workers, ordered)
  return shstore.loader(helpers.options {
    size = 9,
    batch_size = 3,
    workers = workers,
    ordered = ordered,
    prefetch = 1,
    shuffle = true,
    sampler = function()
      return helpers.range(9)
    end,
    on_error = "skip",
    fields = { index = "int64", draw = "int32" },
    sample = function(index, out)
      helpers.record(index, out)
      assert(index % 3 ~= 0)
    end,
  })
end

--- Interrupts the start of an epoch or its first step, and checks what the rest then gives.
local function try(loader, ordered, instructions, expected)
  local before, iterator = loader:stats(), nil
  math.randomseed(instructions)
  local next_draw = math.random()
  math.randomseed(instructions)
  local was_interrupted = is_interrupted_after(instructions, function()
    iterator = loader:epoch(1)
    iterator()
  end)
  iterator = iterator or loader:epoch(1)
  local delivered = loader:stats().samples - before.samples
  assert(was_interrupted or delivered > 0, "the interruption was lost")
  assert(not ordered or loader:state().batch == (delivered > 0 and 2 or 1))
  assert(shstore.worker() == nil and math.random() == next_draw, "the caller was left as a worker")
  local _, draws = helpers.drain(iterator)
  local rest = helpers.flatten(draws)
  assert(delivered + #rest == 6 and loader:stats().skipped - before.skipped == 3)
  assert(not ordered or table.concat(rest, " ") == table.concat(expected, " ", delivered + 1))
  return was_interrupted
end

describe("Ctrl-C at any instruction", function()
  for name, how in pairs {
    ["with workers"] = { 2, true },
    ["out of order"] = { 2, false },
    ["with no workers"] = { 0, true },
  } do
    it("loses and repeats nothing, " .. name, function()
      local tried = support
        .fork(function()
          jit.off()
          jit.flush()
          local loader, ordered = new_loader(unpack(how)), how[2]
          local expected = helpers.flatten((select(2, helpers.drain(loader:epoch(1)))))
          local instructions = 1
          while try(loader, ordered, instructions, expected) do
            instructions = instructions + STRIDE
          end
          loader:close()
          return instructions
        end)
        :get()
      assert.is_true(tried > 500)
    end)
  end
end)
