local data = require "shstore.data"
local formats = require "spec.data.formats"
local helpers = require "spec.data.helpers"
local support = require "spec.support"

local assert_fails, describe_value, load = support.assert_fails, helpers.describe, helpers.load
local entry = formats.entry

local SAMPLE = formats.safetensors_sample()

local function file_with(bytes, ...)
  return formats.safetensors("{" .. table.concat({ ... }, ",") .. "}", bytes)
end

describe("a safetensors file", function()
  for _, mode in ipairs { false, "read", "private", "shared" } do
    it("gives its tensors and what was left out, with mode " .. tostring(mode), function()
      local storages, left_out = load(SAMPLE, { mode = mode or nil })
      assert.same({
        w = "float32 2x3: 1 2 3 4 5 6",
        b = "int16 3: -1 0 1",
        empty = "float64 0x4: ",
        scalar = "uint8 1: 1",
      }, describe_value(storages))
      assert.same({
        small = "shstore has no type for F8_E4M3",
        __metadata__ = "it is text, not an array",
      }, left_out)
    end)
  end

  it("is written to by a shared mapping only", function()
    local path = helpers.file_of(SAMPLE)
    local mapped = assert(data.load(path, { mode = "read" }))
    assert.matches("read%-only", support.error_of(mapped.w.fill, mapped.w, 0))
    data.load(path).w[1] = 10
    data.load(path, { mode = "private" }).w[2] = 20
    data.load(path, { mode = "shared" }).w[3] = 30
    assert.equal("float32 2x3: 1 2 30 4 5 6", describe_value(mapped.w))
  end)

  it("gives tensors that are not aligned, unless writes are to reach them", function()
    local bytes = helpers.pack("float", { 1.5, 2 })
    local file = formats.safetensors("{" .. entry("w", "F32", "1,2", 0, 8) .. "}", bytes, 1)
    for _, mode in ipairs { false, "read", "private" } do
      local w = assert(load(file, { mode = mode or nil })).w
      assert.equal("float32 1x2: 1.5 2", describe_value(w))
      assert.equal(mode ~= "read", (pcall(w.fill, w, 0)))
    end
    assert_fails("EOPNOTSUPP", "w is not aligned", load(file, { mode = "shared" }))
  end)

  it("may have any JSON spelling, and a length that is gzip's signature", function()
    local json = '{\n "\\u00e9\\ud83d\\ude00" : { "data_offsets": [ 0, 1 ], "x": null,'
      .. ' "shape": [1], "dtype": "U8" }, "__metadata__": null }'
    json = json .. (" "):rep(0x088b1f - #json)
    local storages, left_out = load(helpers.pack("uint64_t", { #json }) .. json .. "\7")
    assert.same({ ["é😀"] = "uint8 1: 7" }, describe_value(storages))
    assert.is_nil(left_out)
    assert.same({}, (load(file_with "")))
  end)

  it("leaves out a shape that no storage can have", function()
    local nine, vast = ("1,"):rep(8) .. "1", "0,4000000000,4000000000"
    local _, left_out =
      load(file_with("x", entry("a", "U8", nine, 0, 1), entry("b", "U8", vast, 1, 1)))
    assert.matches("9 dimensions", left_out.a)
    assert.matches("limit", left_out.b)
  end)

  it("is refused wherever it is cut", function()
    helpers.assert_cuts_fail(SAMPLE)
  end)

  it("is refused if its header is damaged, read or mapped", function()
    local one = entry("a", "U8", "2", 0, 2)
    for cause, bytes in pairs {
      ["b overlaps"] = file_with("xyz", one, entry("b", "U8", "2", 1, 3)),
      ["b follows a gap"] = file_with("wxyz", one, entry("b", "U8", "1", 3, 4)),
      ["a follows a gap"] = file_with("wxyz", one, entry("a", "U8", "2", 2, 4)),
      ["leaves 1 bytes"] = file_with("xyz", one),
      ["do not fit its shape"] = file_with("xy", entry("a", "I16", "2", 0, 2)),
      ["bytes of a do not fit"] = file_with("", entry("a", "U8", "4294967296,4294967296", 0, 0)),
      ["not a start and an end"] = file_with("xy", entry("a", "U8", "2", 2, 0)),
      ["data_offsets of a"] = file_with("xy", entry("a", "U8", "2", -2, 0)),
      ["shape of a"] = file_with("x", entry("a", "U8", "0.5,2", 0, 1)),
      ["not a list of sizes"] = file_with("x", entry("a", "U8", "null", 0, 1)),
      ["a has no dtype"] = file_with("", '"a":3'),
      ["unterminated"] = formats.safetensors('{"a":{', ""),
      ["not one JSON object"] = formats.safetensors("{} {}", ""),
      ["nested too deeply"] = file_with("", '"a":' .. ("["):rep(1e5)),
      ["limit is 100000000"] = helpers.patch(SAMPLE, 8, "\1"),
    } do
      assert_fails("EBADMSG", "file: the header is damaged: .*" .. cause, load(bytes))
      assert_fails("EBADMSG", cause, load(bytes, { mode = "shared" }))
    end
  end)

  it("is refused, with nothing allocated, if it promises more than it holds", function()
    for _, bytes in ipairs {
      file_with("x", entry("a", "U8", 2 ^ 21, 0, 2 ^ 21)),
      helpers.patch(SAMPLE, 4, "\5"),
    } do
      assert.matches("^EBADMSG.*promises", helpers.load_without_memory(helpers.file_of(bytes)))
    end
  end)
end)
