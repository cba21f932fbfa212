local helpers = require "spec.loader.helpers"
local pools = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local error_of, new_loader = support.error_of, helpers.loader

local function first_batch(options)
  options.workers = options.workers or 0
  return new_loader(options):epoch()()
end

local function giving(fields, result)
  return {
    size = 2,
    fields = fields,
    sample = function()
      return result
    end,
  }
end

describe("a table that a sample returns", function()
  it("fills its row from numbers, lists and storages, beside what was written to out", function()
    local huge = require("ffi").new("int64_t", 2 ^ 60)
    local batch = first_batch {
      size = 2,
      workers = 1,
      fields = { y = "int64", wide = "int64", own = "int8", grid = { "float32", 2, 2 } },
      sample = function(i, out)
        out.own[1] = -i
        out.y:release()
        return { y = i, wide = huge + i, grid = { { i, 2 }, shstore.from("uint8", { 3, 4 }) } }
      end,
    }
    assert.same({ { 1, 2 }, { -1, -2 } }, { batch.y:totable(), batch.own:totable() })
    assert.is_true(batch.wide[2] == huge + 2)
    assert.same({ 1, 2, 3, 4, 2, 2, 3, 4 }, batch.grid:totable())
  end)

  it("may give a row flat or in its shape", function()
    local flat = shstore.from("int16", { 97, 98, 99, 100, 101, 102 })
    for _, value in ipairs {
      flat,
      flat:reshape { 2, 3 },
      flat:reshape { 1, 2, 3 },
      flat:totable(),
      "abcdef",
    } do
      local batch = first_batch(giving({ x = { "uint8", 2, 3 } }, { x = value }))
      assert.equal("abcdefabcdef", batch.x:bytes())
    end
  end)

  it("fails the sample, naming the field, if a value does not fit", function()
    for expected, value in pairs {
      ["got 1 values where 2 x 3 belong"] = 7,
      ["got 5 values where 2 x 3"] = { 1, 2, 3, 4, 5 },
      ["got 2 values where 3 belong"] = { { 1, 2, 3 }, { 4, 5 } },
      ["got 3 x 2 values"] = shstore.new("int8", { 3, 2 }),
      ["out of range"] = { 1, 2, 3, 4, 5, 1e6 },
      ["got string"] = "abcdef",
      ["got boolean"] = true,
      ["not a list"] = { a = 1 },
    } do
      local problem = error_of(first_batch, giving({ x = { "int16", 2, 3 } }, { x = value }))
      assert.matches("sample 1 failed [^\n]*field x: [^\n]*" .. expected, problem)
    end
  end)

  it("fails the sample if a name is misspelt, but may have more than the fields", function()
    local fields = { x = "int8", label = "int8" }
    assert.matches(
      '"lable", which is not',
      error_of(first_batch, giving(fields, { x = 1, lable = 2 }))
    )
    assert.equal(2, first_batch(giving(fields, { x = 1, label = 2, path = "a" })).label[1])
    assert.equal(0, first_batch(giving(fields, { unrelated = true })).label[1])
  end)

  it("may be out itself", function()
    local batch = first_batch {
      fields = { x = "int8" },
      sample = function(i, out)
        out.x[1] = i
        return out
      end,
    }
    assert.same({ 1, 2, 3, 4 }, batch.x:totable())
  end)
end)

describe("ragged and value fields", function()
  local FIELDS = {
    tokens = { "int32", -1, pad = -1, lengths = "length" },
    points = { "float32", -1, 2 },
    name = "value",
    index = "int64",
  }

  local function describe_sample(i)
    local points = {}
    for k = 1, i % 3 do
      points[k] = { i, k }
    end
    return {
      tokens = support.sequence(i - 1),
      points = points,
      name = i ~= 2 and { i } or nil,
      index = i,
    }
  end

  local function describe_batch(indices)
    local result = { tokens = {}, points = {}, name = {}, index = indices }
    for row = 1, #indices do
      local one = describe_sample(indices[row])
      result.tokens[row], result.points[row], result.name[row] = one.tokens, one.points, one.name
    end
    return result
  end

  for style, fn in pairs { sample = describe_sample, batch = describe_batch } do
    for workers = 0, 1 do
      it(("are padded and listed, by %s with %d workers"):format(style, workers), function()
        local batch = first_batch { workers = workers, fields = FIELDS, [style] = fn }
        assert.same({ { 4, 3 }, "int32" }, { batch.tokens:shape(), batch.tokens:type() })
        assert.same({ -1, -1, -1, 1, -1, -1, 1, 2, -1, 1, 2, 3 }, batch.tokens:totable())
        assert.same({ "int64", { 0, 1, 2, 3 } }, { batch.length:type(), batch.length:totable() })
        assert.same({ 4, 2, 2 }, batch.points:shape())
        assert.same({ 1, 1, 0, 0, 2, 1, 2, 2, 0, 0, 0, 0, 4, 1, 0, 0 }, batch.points:totable())
        assert.same({ { 1 }, nil, { 3 }, { 4 } }, batch.name)
        assert.same({ 1, 2, 3, 4 }, batch.index:totable())
      end)
    end
  end

  it("copy each sample at once, however long it is", function()
    local buffer = shstore.new("uint16", 40000, { shared = false })
    local batch = first_batch {
      fields = { x = { "int32", -1 }, text = { "uint8", -1, pad = 32 } },
      sample = function(i)
        return { x = buffer:fill(i):slice(1, i * 10000), text = ("ab"):rep(i % 2) }
      end,
    }
    for i = 1, 4 do
      local expected = shstore.new("int32", 40000)
      expected:slice(1, i * 10000):fill(i)
      assert.is_true(expected:bytes() == batch.x:row(i):bytes())
    end
    assert.equal("ab  ab  ", batch.text:bytes())
  end)

  for name, spoil in pairs {
    raises = error,
    crashes = pools.crash,
    ["has a bad last field"] = function(result)
      result.points = { 1, 2, 3 }
    end,
    ["cannot be sent"] = function(result)
      result.name = coroutine.create(print)
    end,
  } do
    it("lose only a sample that " .. name .. ", and its length", function()
      local batch, indices = first_batch {
        size = 5,
        batch_size = 5,
        workers = 1,
        on_error = "skip",
        fields = FIELDS,
        sample = function(i)
          local result = describe_sample(i == 3 and 50 or i)
          return i == 3 and spoil(result) or result
        end,
      }
      assert.same({ { 1, 2, 4, 5 }, { 0, 1, 3, 4 } }, { indices:totable(), batch.length:totable() })
      assert.same(
        { { 4, 4 }, { 1, 2, 3, -1 } },
        { batch.tokens:shape(), batch.tokens:row(3):totable() }
      )
      assert.same({ { 1 }, nil, { 4 }, { 5 } }, batch.name)
    end)
  end

  it("are empty in a batch that a crash emptied", function()
    local batch = first_batch {
      workers = 1,
      on_error = "skip",
      shard = { 0, 1 },
      fields = FIELDS,
      batch = pools.crash,
    }
    assert.same(
      { { 0, 0, 2 }, { 0 }, {} },
      { batch.points:shape(), batch.length:shape(), batch.name }
    )
  end)

  it("say how they are filled", function()
    local fields = { x = { "int8", -1 } }
    assert.matches(
      "must return a table with the field x",
      error_of(first_batch, giving(fields, nil))
    )
    assert.matches("field x: .*got nil", error_of(first_batch, giving(fields, {})))
    local function assign(_, out)
      out.x = { 1 }
    end
    assert.matches(
      "filled by returning",
      error_of(first_batch, { fields = fields, sample = assign })
    )
    local function too_few()
      return { x = { { 1 } } }
    end
    assert.matches(
      "each of 4 samples, got 1",
      error_of(first_batch, { fields = fields, batch = too_few })
    )
  end)
end)

describe("a field's description", function()
  it("is refused with anything in it that would be passed over", function()
    for expected, field in pairs {
      ['a key of fields.x must be .*got "shape"'] = { "int8", shape = { 2 } },
      ['a key of fields.x must be .*got "padding"'] = { "int8", -1, padding = 1 },
      ["a key of fields.x must be .*got 4"] = { "int8", 2, nil, 2 },
      ["pad, which needs a first dimension of %-1"] = { "int8", 2, pad = 1 },
      ["fields.x.pad must be a number that fits uint8"] = { "uint8", -1, pad = -1 },
      ["fields.x.lengths must be a string"] = { "int8", -1, lengths = true },
      ["a name that is taken"] = { "int8", -1, lengths = "x" },
      ["fields.x%[3%] is out of range"] = { "int8", 2, -1 },
    } do
      assert.matches(expected, error_of(new_loader, { fields = { x = field } }))
    end
  end)
end)
