local helpers = require "spec.serializer.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local message, FUNCTIONS = helpers.message, helpers.FUNCTIONS

local function failure(bytes, options)
  local value, problem, code = shstore.decode(bytes, options)
  assert(value == nil and code, "the message was decoded")
  return code, problem
end

describe("a copied message of version 1", function()
  local stored = support.read_file(support.root .. "/spec/fixtures/message-v1.bin")
  local Point = shstore.register("fixture.Point", {})
  shstore.register("fixture.Celsius", {}, { encode = print, decode = tostring })

  it("is still read", function()
    local value = assert(shstore.decode(stored))
    assert.same({ true, false, 0, 31, -5, 2 ^ 31, 0.1, "", ("long "):rep(30) }, value.plain)
    assert.equal(value.plain[9], value.again)
    assert.same(
      { "-3LL", "18446744073709551615ULL" },
      { tostring(value.signed), tostring(value.unsigned) }
    )
    assert(value.self == value and getmetatable(value.point) == Point and value.point.x == 1)
    assert.equal("21.5", value.temperature)
    assert.same({ "a", "", "ccc" }, { value.names[1], value.names[2], value.names[3] })

    local matrix, row = value.matrix, value.row
    assert.same(
      { "float32", { 2, 3 }, "heap" },
      { matrix:type(), matrix:shape(), matrix:sharing() }
    )
    assert.same({ 1, 2, 3, 4, 5, 6 }, matrix:totable())
    assert(row == matrix:row(2) and not pcall(row.fill, row, 0))
    assert.same({ false, -2 }, { value.private:is_shared(), value.private[1] })
    assert.same({ 0, 4 }, value.empty:shape())
  end)

  it("is refused, cut at any byte or with one added", function()
    for length = 0, #stored - 1 do
      assert.equal("EBADMSG", (failure(stored:sub(1, length))))
    end
    assert.equal("EBADMSG", (failure(stored .. "\0")))
  end)

  it("is decoded or refused with any byte changed", function()
    for position = 1, #stored do
      for _, change in ipairs { 1, 0x80, 0xff } do
        local byte = string.char(bit.bxor(stored:byte(position), change))
        local value, _, code =
          shstore.decode(stored:sub(1, position - 1) .. byte .. stored:sub(position + 1))
        assert(value ~= nil or code)
      end
    end
  end)
end)

describe("the bytes of a message", function()
  it("are as the manual shows them", function()
    assert.equal(message "\8\1\0\0\0\1\0\0\0\39\66id\3\244\1\0\0", shstore.encode { 7, id = 500 })
  end)

  it("are refused by name when their version is newer", function()
    local bytes = "\147SM\2" .. shstore.encode(1):sub(5)
    local code, problem = failure(bytes)
    assert.equal("EPROTONOSUPPORT", code)
    assert.matches("version 2.*reads version 1", problem)
    assert.equal("EPROTONOSUPPORT", select(3, shstore.discard(bytes)))
  end)

  it("are told from other bytes", function()
    for _, bytes in ipairs { "", "hello, world!", string.dump(failure) } do
      assert.matches("not an shstore message", select(2, failure(bytes)))
      assert.equal("EBADMSG", select(3, shstore.discard(bytes)))
    end
  end)

  local VIEW = "\0\0\0\0\1\1" -- storage 0, at offset 0, writable, an array of uint8, one dimension
  local nonsense = {
    ["no value"] = message "",
    ["an unknown tag"] = message "\31",
    ["a table of four billion entries"] = message "\8\255\255\255\255\255\255\255\255",
    ["a string of 2^63 bytes"] = message "\7\128\128\128\128\128\128\128\128\128\1",
    ["a nil key"] = message "\8\0\0\0\0\1\0\0\0\0\33",
    ["a NaN key"] = message "\8\0\0\0\0\1\0\0\0\4\0\0\0\0\0\0\248\255\33",
    ["a number for a metatable"] = message "\9\0\0\0\0\0\0\0\0\33",
    ["a repeat of nothing"] = message "\11\12",
    ["a repeat from beyond its end"] = message "\136\1\0\0\0\0\0\0\0\11\255\255\127",
    ["tables 201 deep"] = message(("\8\1\0\0\0\0\0\0\0"):rep(201) .. "\0"),
    ["a storage that is not in the table"] = message "\10\0",
    ["2^35 storages"] = message("\10\0", "\128\128\128\128\128\1"),
    ["a view longer than its copy"] = message("\10\0", "\1\1\0\1x\1" .. VIEW .. "\2"),
    ["one index twice"] = message("\10\1", "\2\1\0\1x\2" .. (VIEW .. "\1"):rep(2)),
    ["a copied mutex"] = message("\10\0", "\1\1\0\1x\1\0\0\0\2\1\1\1"),
    ["a reference of no known kind"] = message("\10\0", "\1\0\1\0\99\1" .. VIEW .. "\1"),
  }
  for what, bytes in pairs(nonsense) do
    it("are refused with " .. what, function()
      assert.equal("EBADMSG", (failure(bytes, FUNCTIONS)))
    end)
  end

  it("are sound in the form that those cases spoil", function()
    assert.equal("x", shstore.decode(message("\10\0", "\1\1\0\1x\1" .. VIEW .. "\1")):bytes())
  end)

  it("cannot set a metatable that is not registered without functions = true", function()
    assert.equal("EPERM", (failure(shstore.encode(setmetatable({}, { __mode = "k" }), FUNCTIONS))))
  end)

  it("are damaged unless they have exactly one value", function()
    local header = shstore.encode(true):sub(1, 4)
    for count, body in pairs { [0] = "", [2] = "\2\2" } do
      assert.equal("EBADMSG", (failure(header .. string.char(count) .. ("\0"):rep(7) .. body)))
    end
  end)

  it("never reach LuaJIT's loader with damaged bytecode", function()
    local bytes = shstore.encode(function(a)
      return a + 1
    end, FUNCTIONS)
    for position = assert(bytes:find "\27LJ"), #bytes do
      local byte = string.char(bit.bxor(bytes:byte(position), 4))
      local damaged = bytes:sub(1, position - 1) .. byte .. bytes:sub(position + 1)
      assert.equal("ENOEXEC", (failure(damaged, FUNCTIONS)))
    end
  end)
end)
