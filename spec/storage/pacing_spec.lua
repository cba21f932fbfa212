local shstore = require "shstore"
local support = require "spec.support"

-- In a program of its own, so that the specs' own Lua heap plays no part.
local function run(source, env)
  return tonumber(
    support.start('local shstore = require "shstore" ' .. source, { env = env }):get()
  )
end

local CHURN = [[
  local peak = 0
  for _ = 1, 100 do
    shstore.new("uint8", 8e6)
    peak = math.max(peak, shstore.stats().live_bytes)
  end
  print(peak)
]]

describe("a loop that makes and drops storages", function()
  it("reuses the last few blocks", function()
    assert.is_true(run(CHURN) <= 32e6)
  end)

  it("stays bounded beside a large Lua heap", function()
    local ballast = [[
      local ballast = {} -- 320 MB
      for i = 1, 400 do ballast[i] = require "table.new"(1e5, 0) end
    ]]
    assert.is_true(run(ballast .. CHURN .. "assert(#ballast > 0)") < 256e6)
  end)

  it("stays bounded when the memory comes from clone, resize, from_buffer or a message", function()
    for _, make in ipairs {
      "s:clone()",
      "s:new(1):resize(#s)",
      'shstore.from_buffer("uint8", s)',
      "shstore.decode(message)",
    } do
      local setup = 'local s = shstore.new("uint8", 8e6) '
        .. "local message = shstore.encode(s, { copy = true }) "
      local peak = run(setup .. CHURN:gsub("shstore.new%b()", make):gsub("100", "30"))
      assert(peak <= 64e6, make)
    end
  end)

  it("fits a small heap, and a small limit on descriptors", function()
    assert.is_true(run(CHURN, { SHSTORE_HEAP_LIMIT = "9000000" }) <= 9e6)
    local source = 'for _ = 1, 500 do require("shstore").new("int8", 1, { shared = "fd" }) end'
    support.start(source, { limits = { nofile = 24 } }):get()
  end)

  it("stays bounded when they are views", function()
    assert.is_true(run [[
      local s, peak = shstore.new("uint8", { 1000, 4 }), 0
      for i = 1, 1e6 do
        s:row(i % 1000 + 1)
        peak = i % 1000 == 0 and math.max(peak, collectgarbage "count") or peak
      end
      print(peak)
    ]] < 8192)
  end)
end)

describe("the collector", function()
  it("stays stopped if it was stopped, even when memory is out", function()
    collectgarbage "stop"
    support.defer(function()
      collectgarbage "restart"
    end)
    for _ = 1, 5 do
      shstore.new("uint8", 8e6)
    end
    assert.is_false(pcall(shstore.new, "uint8", 2 ^ 50))
    assert.is_false(collectgarbage "isrunning")
    assert.equal(5, shstore.stats().live_blocks)
  end)

  it("is not driven by views, by opening what is known, or by what is released", function()
    local cycles = run [[
      local cycles = 0
      local function count()
        cycles = cycles + 1
        getmetatable(newproxy(true)).__gc = count
      end
      local large = shstore.new("uint8", 32e6)
      local handle = large:share()
      collectgarbage()
      count()
      for _ = 1, 50 do
        large:reinterpret "int8"
        shstore.open(handle)
        shstore.new("uint8", 1e6):release()
      end
      print(cycles - 1)
    ]]
    assert.equal(0, cycles)
  end)
end)
