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

local BALLAST = [[
  ballast = {} -- 100 MB
  for i = 1, 1250 do ballast[i] = require "table.new"(1e4, 0) end
]]

local COUNT = [[
  local cycles, alive = -1, 0
  local function count()
    cycles = cycles + 1
    getmetatable(newproxy(true)).__gc = count
  end
  local function forget()
    alive = alive - 2 ^ 23
  end
  collectgarbage()
  count()
]]

describe("a loop that makes and drops storages", function()
  it("is soon held to a small Lua heap's allowance, once a large one has gone", function()
    local shrink = 'shstore.new("uint8", 16e6):release() shstore.new("uint8", 1):release() '
      .. "ballast = nil collectgarbage() "
    assert.is_true(run(BALLAST .. shrink .. CHURN) <= 100e6)
  end)

  it("keeps the pages of all that it frees beside a large Lua heap", function()
    local source = BALLAST:gsub("1250", "2000")
      .. [[
      for _ = 1, 110 do shstore.new("uint8", 8e6, { zero = false }) end
      collectgarbage()
      print(shstore.stats().cached_bytes)
    ]]
    assert.is_true(run(source, { SHSTORE_HEAP_LIMIT = tostring(2 ^ 32) }) > 600e6)
  end)

  it("reuses the last few blocks", function()
    assert.is_true(run(CHURN) <= 32e6)
  end)

  it("collects once for about four times the Lua heap, which bounds the garbage", function()
    local source = BALLAST
      .. COUNT
      .. [[
      local peak = 0
      for _ = 1, 512 do
        shstore.new("uint8", 2 ^ 23, { zero = false, shared = false })
        alive = alive + 2 ^ 23
        getmetatable(newproxy(true)).__gc = forget
        peak = math.max(peak, alive)
      end
      assert(peak < 550e6, peak)
      assert(require("shstore.native.storage").collect_seconds() > 0)
      print(cycles)
    ]]
    local cycles = run(source, { SHSTORE_HEAP_LIMIT = "8000000000" })
    assert(cycles >= 8 and cycles <= 14, cycles)
  end)

  it("keeps its garbage under a quarter of the heap's limit", function()
    assert.is_true(run(BALLAST .. CHURN, { SHSTORE_HEAP_LIMIT = "400000000" }) <= 108e6)
  end)

  it("is bounded anew when Lua has collected what was alive before", function()
    local before = [[
      local large = shstore.new("uint8", 2e8, { zero = false, shared = false })
      shstore.new("uint8", 1)
      large = nil
      collectgarbage()
    ]]
    assert.is_true(run(before .. CHURN) <= 32e6)
  end)

  it("stays bounded when the memory comes from clone, resize, from_buffer or a message", function()
    for _, make in ipairs {
      "s:clone()",
      "s:new(1):resize(#s)",
      'shstore.from_buffer("uint8", s)',
      "shstore.decode(message)",
    } do
      local setup = 'local s = shstore.new("uint8", 4e6) '
        .. "local message = shstore.encode(s, { copy = true }) "
      local peak = run(setup .. CHURN:gsub("shstore.new%b()", make):gsub("100", "60"))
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
    local source = COUNT
      .. [[
      local large = shstore.new("uint8", 4e6)
      local handle = large:share()
      for _ = 1, 50 do
        large:reinterpret "int8"
        shstore.open(handle)
        shstore.new("uint8", 64e6):release()
        shstore.scope(large.clone, large):release()
      end
      print(cycles)
    ]]
    assert.equal(0, run(source))
  end)

  it("is not driven by receiving the same large storage again and again", function()
    local source = COUNT
      .. [[
      local large = shstore.new("uint8", 64e6, { zero = false })
      local bytes = shstore.encode(large)
      large:incref():release()
      for _ = 1, 50 do shstore.decode(bytes) end
      print(cycles)
      shstore.decode(bytes):decref()
    ]]
    assert.is_true(run(source) <= 4)
  end)

  it("is not driven by making many storages again that were all released", function()
    local source = COUNT
      .. [[
      local function round()
        local made = {}
        for i = 1, 5 do made[i] = shstore.new("uint8", 8e6) end
      end
      shstore.scope(round)
      cycles = 0
      for _ = 1, 10 do shstore.scope(round) end
      print(cycles)
    ]]
    assert.equal(0, run(source))
  end)
end)
