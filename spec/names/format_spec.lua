local ffi = require "ffi"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local it_apart, assert_fails = rig.apart(it), support.assert_fails

-- A persistent int16 storage of shape 2x3, as version 1 wrote it.
local fixture = assert(support.read_file(support.root .. "/spec/fixtures/name-v1.bin"))

describe("the format of a name", function()
  it_apart("has PyTorch's count at byte 0 and the data at byte 64", function()
    local s = shstore.from("uint8", { 65, 66, 67 }, { name = "n" })
    assert.equal(1, rig.count "n")
    rig.patch("n", 65, "x")
    assert.equal("AxC", s:bytes())
    assert.equal(0, tonumber(ffi.cast("uintptr_t", s:data()) % 64))
  end)

  it_apart("is still read as version 1 wrote it", function()
    support.require_linux "a persistent name"
    support.write_file("/dev/shm/n", fixture)
    rig.gc()
    local s = assert(shstore.open "n")
    assert.same({ "int16", { 2, 3 } }, { s:type(), s:shape() })
    assert.same({ 1, -2, 3, -4, 5, -6 }, s:totable())
    s:release()
    assert.is_true(shstore.unlink "n")
  end)

  it_apart("is refused by number in a newer version, and left alone", function()
    support.require_linux "a persistent name"
    local newer = fixture:sub(1, 4) .. "\2" .. fixture:sub(6, 52) .. "\0" .. fixture:sub(54)
    support.write_file("/dev/shm/n", newer)
    assert_fails("EPROTONOSUPPORT", "format version 2", shstore.open "n")
    assert_fails("EEXIST", "format version 2", shstore.new("uint8", 1, { name = "n" }))
    rig.gc()
    assert.is_true(support.read_file "/dev/shm/n" == newer)
  end)
end)
