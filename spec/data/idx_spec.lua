local data = require "shstore.data"
local helpers = require "spec.data.helpers"
local idx = require("spec.data.formats").idx
local support = require "spec.support"

local assert_fails, describe_value, load = support.assert_fails, helpers.describe, helpers.load

local function gzip(bytes)
  return helpers.shell("/", 'gzip -c "$1"', helpers.file_of(bytes))
end

local function plain(bytes)
  return bytes
end

for form, pack in pairs { plain = plain, gzipped = gzip } do
  describe("a " .. form .. " IDX file", function()
    it("gives a storage of each type", function()
      for expected, bytes in pairs {
        ["uint8 2x1x2: 1 2 3 255"] = idx(0x08, "uint8_t", { 2, 1, 2 }, { 1, 2, 3, 255 }),
        ["uint8 2: 123 34"] = idx(0x08, "uint8_t", { 2 }, { 123, 34 }), -- as safetensors begin
        ["int8 1: -5"] = idx(0x09, "int8_t", { 1 }, { -5 }),
        ["int16 2: -300 258"] = idx(0x0b, "int16_t", { 2 }, { -300, 258 }),
        ["int32 1x2: 70000 -1"] = idx(0x0c, "int32_t", { 1, 2 }, { 70000, -1 }),
        ["float32 1: 1.5"] = idx(0x0d, "float", { 1 }, { 1.5 }),
        ["float64 2: 0.1 -2"] = idx(0x0e, "double", { 2 }, { 0.1, -2 }),
        ["int16 0x28: "] = idx(0x0b, "int16_t", { 0, 28 }, {}),
      } do
        assert.equal(expected, describe_value(assert(load(pack(bytes)))))
      end
    end)

    it("is read whole when it has many blocks, and can then be given a name", function()
      local bytes = helpers.noise(600000)
      local storage, left_out = load(pack(idx(0x0b, "int16_t", { 1000, 300 }, {}) .. bytes))
      assert(storage:bytes() == bytes:gsub("(.)(.)", "%2%1"))
      assert.is_nil(left_out)
      assert(storage:share("name"))
    end)

    it("is refused wherever it is cut", function()
      helpers.assert_cuts_fail(pack(idx(0x0b, "int16_t", { 2, 3 }, { 1, 2, 3, 4, 5, 6 })))
    end)

    it("is refused, with nothing allocated, if it is not as long as its header says", function()
      for _, count in ipairs { 2 ^ 21, 2 ^ 32 - 1 } do
        local bytes = pack(idx(0x08, "uint8_t", { count }, {}) .. helpers.noise(9000))
        local outcome = helpers.load_without_memory(helpers.file_of(bytes))
        assert.matches("^EBADMSG.*promises " .. count .. " bytes", outcome)
      end
      assert_fails("EBADMSG", "more than the 1 bytes", load(pack(idx(8, "char", { 1 }, { 1, 2 }))))
      local huge = { 2 ^ 31, 2 ^ 31, 0 }
      assert_fails("EBADMSG", "limit of 2%^53", load(pack(idx(8, "char", huge, {}))))
      local nine = { 1, 1, 1, 1, 1, 1, 1, 1, 1 }
      assert_fails("EOPNOTSUPP", "9 dimensions", load(pack(idx(8, "char", nine, { 1 }))))
    end)
  end)
end

describe("data.load", function()
  it("notices gzip data that only its checksum shows to be damaged", function()
    local bytes = gzip(idx(0x08, "uint8_t", { 300000 }, {}) .. helpers.noise(300000))
    assert_fails("EBADMSG", "checksum", load(helpers.patch(bytes, 200000, "spoilt")))
  end)

  it("reads Fashion-MNIST as gzip does", function()
    local folder = os.getenv "FASHION_MNIST" or "/usr/share/datasets/fashion-mnist"
    local path = folder .. "/t10k-images-idx3-ubyte.gz"
    local images, message, code = data.load(path)
    if code == "ENOENT" then
      pending "Fashion-MNIST is not installed"
    end
    assert.same({ 10000, 28, 28 }, assert(images, message):shape())
    assert(images:bytes() == helpers.shell("/", 'gzip -dc "$1"', path):sub(17))
  end)
end)
