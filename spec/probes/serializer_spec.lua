local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

local FUNCTIONS = { functions = true }

--- Enough of everything that each of a new encoder's buffers has to grow.
local function sample()
  local value = { text = ("x"):rep(1000), private = shstore.new("int8", 5000, { shared = false }) }
  for i, method in ipairs { "heap", "heap", support.FD_OR_NAME, "name" } do
    value[i] = shstore.from("int32", { i }, { shared = method })
  end
  for i = 5, 100 do
    value[i] = { i }
  end
  return value
end

local function check(value)
  for i = 1, 100 do
    assert.equal(i, value[i][1])
  end
  assert.same({ 1000, 5000 }, { #value.text, #value.private })
end

local function as_sole_holder()
  local bytes = shstore.encode(sample())
  support.collect()
  return bytes
end

-- A hook that encodes, and so is given a new workspace with empty buffers.
local Fresh = shstore.register("Fresh", {}, {
  encode = function(object)
    object.results = { object.work() }
  end,
  decode = print,
})

local function in_new_workspace(work)
  local object = setmetatable({ work = work }, Fresh)
  shstore.encode(object)
  return unpack(object.results)
end

for _, action in ipairs { "fail", "fail_onward" } do
  describe(("when a call fails (%s)"):format(action), function()
    for walk, extra in pairs { quick = true, full = shstore.new } do
      it(("encode by the %s walk raises and holds nothing, or works"):format(walk), function()
        local calls = probes.each_call({ action = action }, function(probe)
          local value = sample()
          value.extra = extra
          local ok, bytes = in_new_workspace(function()
            return probe:pcall(shstore.encode, value, FUNCTIONS)
          end)
          if ok then
            check(assert(shstore.decode(bytes, FUNCTIONS)))
          else
            assert.is_string(bytes)
            assert(probe:fired(), bytes)
          end
        end)
        support.note("encode, %s walk, %s: %d calls", walk, action, calls)
      end)
    end

    it("decode leaves the message whole, to be tried again", function()
      local calls = probes.each_call({ action = action }, function(probe)
        local bytes = as_sole_holder()
        local ok, value = probe:pcall(shstore.decode, bytes)
        check(ok and value or assert(shstore.decode(bytes)))
      end)
      support.note("decode, %s: %d calls", action, calls)
    end)
  end)
end

describe("a receiver that is killed at any step of a decode", function()
  it("leaves holds that a discard ends", function()
    local steps = probes.each_step(function(probe)
      local bytes = as_sole_holder()
      probe:run(function()
        check(assert(shstore.decode(bytes)))
      end)
      assert(shstore.discard(bytes))
    end)
    support.note("decode: %d steps", steps)
  end)
end)
