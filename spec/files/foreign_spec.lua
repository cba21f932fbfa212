local formats = require "spec.data.formats"
local helpers = require "spec.files.helpers"
local shell = require("spec.data.helpers").shell
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, file_of = support.assert_fails, helpers.file_of

-- After it, the first bytes of a tar, of safetensors or of gzip are a count that fits.
local PADDING = ("\0"):rep(2 ^ 22)

describe("a file that an add-on reads", function()
  it("is refused by load, by mapping and by read, which name the call", function()
    local tar = shell(support.tmpdir(), "tar -cf - .")
    for _, case in ipairs {
      { "PK\3\4\20\0\0\0\0\0", "npz.*data%.load", "EOPNOTSUPP" },
      { "\31\139\8\0\0\0\0\0\0\3", "gzip.*data%.load.*data%.tar", "EOPNOTSUPP" },
      { formats.safetensors_sample(), "safetensors.*data%.load" },
      { formats.safetensors("{" .. formats.entry("a", "U8", 1, 0, 1) .. "}", "x"), "safetensors" },
      { formats.idx(0x08, "uint8_t", { 2 }, { 1, 2 }), "IDX.*data%.load" },
      { formats.t7.sample(), "t7.*data%.load" },
      { tar, "tar archive.*data%.tar" },
      { "\255\216\255\224\0\16JFIF", "JPEG.*image%.load" },
      { "\137PNG\r\n\26\n", "PNG.*image%.load" },
    } do
      local advice, code = "array: this is .*" .. case[2], case[3] or "EBADMSG"
      for _, path in ipairs { file_of(case[1]), file_of(case[1] .. PADDING) } do
        assert_fails(code, advice, shstore.load(path))
        assert_fails(code, advice, shstore.load(path, { mode = "read" }))
        assert_fails("EBADMSG", advice, shstore.read("float32", path))
      end
    end
  end)

  it("is known by its first eight bytes when it has no path", function()
    local file = assert(io.open(file_of(formats.t7.sample()), "rb"))
    assert_fails("EBADMSG", "data%.load", shstore.load(file))
    file:seek "set"
    assert_fails("EBADMSG", "data%.load", shstore.read("uint8", file))
    file:close()
  end)

  it("may be the contents of a raw array, and a count may look like a signature", function()
    local json = "{" .. formats.entry("a", "U8", 1, 0, 1) .. "}"
    local path = file_of(helpers.pack("int64_t", { #json }) .. json)
    assert.equal(json, assert(shstore.read("uint8", path)):bytes())
    path = file_of(helpers.pack("int64_t", { 0x088b1f }) .. PADDING)
    assert.equal(0x088b1f, #assert(shstore.read("uint8", path)))
  end)
end)
