local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

local COUNT = 2 ^ 16
local ZEROS = ("\0"):rep(4 * COUNT)

--- A new storage, and a pointer that shows whether its recycled block has been zeroed yet.
local function recycled()
  support.collect() -- or a block that is freed meanwhile would be taken instead
  local old = shstore.new("int32", COUNT):fill(-1)
  local raw = old:data "volatile int32_t *"
  old:release()
  local s = shstore.new("int32", COUNT)
  assert.equal(-1, raw[COUNT - 1], "the block was not recycled, or was zeroed at once")
  return s, raw
end

describe("a new storage on a recycled block", function()
  local READERS = {
    index = "return s[#s] == 0 and s",
    ["a write"] = "s[1] = 0 return s",
    data = "return shstore.from_buffer('int32', ffi.string(s:data(), s:nbytes()))",
    clone = "return s:clone()",
    resize = "return s:resize(#s)",
    set = "return s:new():set(s)",
    ["a filled row"] = "s:row(1):fill(0) return s",
    ["a filled slice"] = "s:slice(1, 2):fill(0) return s",
    ["a filled reinterpretation"] = "s:reinterpret('int8'):row(1):fill(0) return s",
    ["a copy from it"] = "return s:new(#s):copy(s)",
    ["a copy onto itself"] = "return s:copy(s, 2)",
    ["a gather from itself"] = "return s:gather(s, s:new(#s):fill(1))",
    ["a fill that fails"] = "pcall(s.fill, s, 2^40) return s",
    ["a copy that fails"] = "pcall(s.copy, s, s:new(1)) return s",
    ["a gather by itself that fails"] = "pcall(s.gather, s, s:new(1), s) return s",
    from_buffer = "return shstore.from_buffer('int32', s)",
    ["a move"] = ("s:share %q return s"):format(support.FD_OR_NAME),
    ["a weak reference"] = "s:weak():lock():row(1):fill(0) return s",
    ["a copied message"] = "return shstore.decode(shstore.encode(s, { copy = true }))",
    ["an atomic"] = "return s:atomic_add(#s, 0) == 0 and s",
    ["a file"] = "s:save(path) return shstore.load(path)",
  }
  for name, source in pairs(READERS) do
    it("is zeros to " .. name, function()
      local read = assert(load("local s, shstore, ffi, path = ... " .. source))
      assert.is_true(ZEROS == read(recycled(), shstore, ffi, support.tmpdir() .. "/a.npy"):bytes())
    end)
  end

  it("is zeroed before another process can reach it", function()
    for _, publish in ipairs {
      function(s)
        s:share()
      end,
      function(s)
        shstore.discard(shstore.encode { s })
      end,
      function(s)
        shstore.channel():send(s)
      end,
    } do
      local s, raw = recycled()
      publish(s)
      assert.equal(0, raw[COUNT - 1])
    end
  end)

  it("keeps what a forked child wrote", function()
    local s = recycled()
    local function write()
      s[1] = 7
    end
    support.fork(write):get()
    assert.same({ 7, 0 }, { s[1], s[COUNT] })
  end)

  it("keeps what was filled, copied or gathered into it", function()
    local source = shstore.new("int8", COUNT):fill(1)
    assert.equal(1, recycled():fill(1)[COUNT])
    assert.equal(1, recycled():copy(source)[COUNT])
    assert.equal(1, recycled():gather(source, source)[COUNT])
  end)
end)
