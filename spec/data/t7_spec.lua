local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"
local t7 = require("spec.data.formats").t7

local assert_fails, describe_value, load = support.assert_fails, helpers.describe, helpers.load

local function counting(count)
  local values = {}
  for i = 1, count do
    values[i] = i
  end
  return t7.storage(2, "Int", "int32_t", values)
end

local function load_tensor(shape, strides, first, count)
  return load(t7.tensor(1, "Int", shape, strides, first, counting(count)))
end

local function nested(depth)
  local levels = {}
  for index = 1, depth - 1 do
    levels[index] = t7.int(3, index, 1) .. t7.TRUE
  end
  return table.concat(levels) .. t7.storage(depth, "Byte", "char", { 7 })
end

describe("a .t7 file", function()
  it("gives numbers, strings, booleans and tables", function()
    assert.same({ -0.5 }, { (load(t7.number(-0.5))) })
    assert.equal('{"a\0é', (load(t7.string '{"a\0é')))
    assert.is_false((load(t7.FALSE)))
    local list = t7.table(2, { t7.number(1), t7.string "", t7.number(2), t7.FALSE })
    local value, left_out = load(t7.table(1, { t7.string "list", list, t7.TRUE, t7.number(3) }))
    assert.same({ list = { "", false }, [true] = 3 }, value)
    assert.is_nil(left_out)
  end)

  it("gives storages and tensors of each type, those of a GPU too", function()
    for kind, types in pairs {
      Byte = { "uint8_t", "uint8" },
      Char = { "int8_t", "int8" },
      Short = { "int16_t", "int16" },
      Int = { "int32_t", "int32" },
      Long = { "int64_t", "int64" },
      Float = { "float", "float32" },
      Double = { "double", "float64" },
      Cuda = { "float", "float32" },
      CudaLong = { "int64_t", "int64" },
    } do
      local storage = t7.storage(1, kind, types[1], { 1, 2, 3 })
      assert.equal(types[2] .. " 3: 1 2 3", describe_value(load(storage)))
      local tensor = t7.tensor(1, kind, { 1, 2 }, { 2, 1 }, 2, helpers.patch(storage, 5, "\2"))
      assert.equal(types[2] .. " 1x2: 2 3", describe_value(load(tensor)))
    end
    local half = t7.old_object(1, "torch.HalfStorage", helpers.pack("int64_t", { 1 }) .. "\0\60")
    assert.equal("float16 1: 1", describe_value(load(half)))
  end)

  it("gives transposed, narrowed, expanded and empty tensors in row-major order", function()
    assert.equal("int32 3x2: 1 4 2 5 3 6", describe_value(load_tensor({ 3, 2 }, { 1, 3 }, 1, 6)))
    assert.equal("int32 2x2: 2 3 5 6", describe_value(load_tensor({ 2, 2 }, { 3, 1 }, 2, 6)))
    assert.equal("int32 2x2: 1 2 1 2", describe_value(load_tensor({ 2, 2 }, { 0, 1 }, 1, 2)))
    assert.equal("int32 0: ", describe_value(load(t7.tensor(1, "Int", {}, {}, 1, t7.NIL))))
    local large = load_tensor({ 30, 7, 100 }, { 1, 30, 210 }, 1, 21000)
    for i = 0, 20999 do
      assert(large[i + 1] == 1 + math.floor(i / 700) + math.floor(i / 100) % 7 * 30 + i % 100 * 210)
    end
  end)

  it("keeps what was shared, gives an object's fields, and leaves functions out", function()
    local model, left_out = load(t7.sample())
    assert.equal("float32 2x3: 2 3 4 5 6 7", describe_value(model.weight))
    assert.equal("float32 3x2: 2 5 3 6 4 7", describe_value(model.transposed))
    assert.same({ "nn.ReLU", true }, { model.layer.__typename, model.layer.train })
    assert.equal(model, model.layer.owner)
    assert.same({ rate = 0.5 }, model.options)
    assert.is_nil(model.hook)
    assert.same({ ["value.hook"] = "it is a function, and no code is loaded" }, left_out)

    local first = t7.tensor(3, "Int", { 2 }, { 1 }, 1, counting(3))
    local second = t7.tensor(4, "Int", { 2 }, { 1 }, 2, t7.int(4, 2))
    local views = load(t7.record(1, { "first", first, "second", second }))
    views.first[2] = 9
    assert.equal(9, views.second[1])
  end)

  it("says where each thing is that it leaves out", function()
    local ones = { 1, 1, 1, 1, 1, 1, 1, 1, 1 }
    local value, left_out = load(t7.table(1, {
      t7.number(1),
      t7.code(6, nil, t7.table(3, {})),
      t7.string "calls itself",
      t7.code(7, 4, t7.table(5, { t7.number(1), t7.int(7, 4) })),
      t7.int(7, 4),
      t7.TRUE,
      t7.string "nine",
      t7.tensor(6, "Int", ones, ones, 1, counting(1)),
      t7.string "vast",
      t7.tensor(7, "Int", { 2 ^ 40 }, { 0 }, 1, t7.int(4, 2)),
    }) .. t7.TRUE)
    assert.same({}, value)
    assert.matches("function", left_out["value[1]"])
    assert.matches("function", left_out['value["calls itself"]'])
    assert.matches("function", left_out["value[?]"])
    assert.matches("9 dimensions", left_out["value.nine"])
    assert.matches("pass the limit", left_out["value.vast"])
    assert.matches("8 bytes follow", left_out["(the rest)"])
    assert_fails("EOPNOTSUPP", "function", load(t7.code(8, 1, t7.table(2, {}))))
  end)

  it("is refused wherever it is cut, and holds nothing then", function()
    collectgarbage "stop"
    support.defer(function()
      collectgarbage "restart"
    end)
    local before = shstore.stats().live_bytes
    helpers.assert_cuts_fail(t7.sample())
    assert.equal(before, shstore.stats().live_bytes)
  end)

  it("is refused where it is damaged", function()
    local layouts = { { 7, 1, 1 }, { 2, 6, 1 }, { 6, 1, 2 }, { 1, 1, 0 }, { 3, 2 ^ 62, 1 } }
    for _, layout in ipairs(layouts) do
      local size, stride, first = unpack(layout)
      assert_fails("EBADMSG", "outside its storage", load_tensor({ size }, { stride }, first, 6))
    end
    for cause, bytes in pairs {
      ["value.a, byte 25: no value has the tag 9"] = t7.record(1, { "a", t7.int(9) }),
      ["key is nil or NaN"] = t7.table(1, { t7.number(0 / 0), t7.TRUE }),
      ["negative length"] = t7.int(3, 1, -1),
      ["negative size or stride"] = t7.tensor(1, "Int", { 2 }, { -1 }, 2, counting(2)),
      ["no storage of its type"] = t7.tensor(1, "Float", { 2 }, { 1 }, 1, counting(2)),
      ["has no storage"] = t7.tensor(1, "Int", { 2 }, { 1 }, 1, t7.NIL),
    } do
      assert_fails("EBADMSG", cause, load(bytes))
    end
  end)

  it("is refused, with nothing allocated, if it promises more than it holds", function()
    for _, bytes in ipairs {
      t7.object(1, "torch.FloatStorage", helpers.pack("int64_t", { 2 ^ 20 })),
      t7.object(1, "torch.FloatTensor", t7.int(2 ^ 30)),
      t7.record(1, { "text", t7.int(2, 2 ^ 31 - 1) }),
      t7.int(3, 1, 2 ^ 31 - 1),
    } do
      assert.matches("^EBADMSG.*promises", helpers.load_without_memory(helpers.file_of(bytes)))
    end
  end)

  it("names a class that writes itself, the text form, and the limit on nesting", function()
    local hash = t7.object(2, "tds.Hash", helpers.pack("int64_t", { 0 }))
    assert_fails("EOPNOTSUPP", "value.words is a tds.Hash", load(t7.record(1, { "words", hash })))
    assert_fails("EBADMSG", "ascii", load "3\n1\n0\n")
    assert_fails("EOPNOTSUPP", "more than 1000 deep", load(nested(1001)))
    local value = assert(load(nested(1000)))
    for _ = 2, 1000 do
      value = value[true]
    end
    assert.equal(7, value[1])
  end)
end)
