local data = require "shstore.data"
local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local LENGTHS = {}
for i = 1, 2000 do
  LENGTHS[i] = i * 7919 % 2003 -- no two are equal
end

local function longest_of(batch, lengths)
  local longest = 0
  for _, index in ipairs(batch) do
    longest = math.max(longest, lengths[index])
  end
  return longest
end

local function assert_each_once(batches, count)
  local seen, total = {}, 0
  for _, batch in ipairs(batches) do
    for _, index in ipairs(batch) do
      assert(not seen[index] and index >= 1 and index <= count)
      seen[index], total = true, total + 1
    end
  end
  assert.equal(count, total)
end

before_each(function()
  math.randomseed(1)
end)

describe("data.buckets", function()
  it("gives every sample once, within both limits and with little padding", function()
    local batches = data.buckets(LENGTHS, { max_tokens = 16000, batch_size = 40 })(1)
    assert_each_once(batches, #LENGTHS)
    local padded, tokens = 0, 0
    for _, batch in ipairs(batches) do
      assert.is_true(#batch <= 40 and #batch * longest_of(batch, LENGTHS) <= 16000)
      padded = padded + #batch * longest_of(batch, LENGTHS)
    end
    for _, length in ipairs(LENGTHS) do
      tokens = tokens + length
    end
    assert.is_true(padded < 1.06 * tokens)
    assert.is_true(#batches < 1.15 * tokens / 16000)
  end)

  it("fills every batch but one when it has only batch_size", function()
    local batches = data.buckets(shstore.from("int16", LENGTHS), { batch_size = 64 })(1)
    assert_each_once(batches, #LENGTHS)
    assert.equal(math.ceil(#LENGTHS / 64), #batches)
  end)

  it("gives a sample that is too long a batch to itself", function()
    local batches = data.buckets({ 5, 100, 5, 0, 2 ^ 31 - 1 }, { max_tokens = 15 })(1)
    for i, batch in ipairs(batches) do
      table.sort(batch)
      batches[i] = table.concat(batch, " ")
    end
    table.sort(batches)
    assert.same({ "1 3 4", "2", "5" }, batches)
    assert.same({}, data.buckets({}, { max_tokens = 1 })(1))
  end)

  it("makes other batches each epoch, and not in order of length", function()
    local sampler, known, repeated, rises = data.buckets(LENGTHS, { batch_size = 20 }), {}, 0, 0
    for epoch = 1, 2 do
      local batches = sampler(epoch)
      for i, batch in ipairs(batches) do
        table.sort(batch)
        local text = table.concat(batch, " ")
        repeated = repeated + (known[text] and 1 or 0)
        known[text] = true
        if i > 1 and longest_of(batch, LENGTHS) > longest_of(batches[i - 1], LENGTHS) then
          rises = rises + 1
        end
      end
    end
    assert.is_true(repeated < 10)
    assert.is_true(rises > 80 and rises < 120)
  end)

  it("raises on misuse", function()
    local limit = { max_tokens = 9 }
    assert.matches("lengths must be a table", support.error_of(data.buckets, 3, limit))
    for _, length in ipairs { -1, 1.5, 0 / 0, 2 ^ 31, "3" } do
      assert.matches("lengths%[2%]", support.error_of(data.buckets, { 1, length }, limit))
    end
    assert.matches("max_tokens, batch_size or both", support.error_of(data.buckets, { 1 }))
    assert.matches("max_tokens", support.error_of(data.buckets, { 1 }, { max_tokens = 0 }))
    assert.matches("unknown option", support.error_of(data.buckets, { 1 }, { tokens = 1 }))
  end)
end)

describe("data.weighted", function()
  it("draws in proportion, and never a sample with no weight", function()
    for _, unit in ipairs { 1, 2.5e307, 1e-320 } do
      local counts, indices =
        { 0, 0, 0, 0, 0, 0 }, data.weighted({ 0, unit, 0, 2 * unit, 7 * unit, 0 }, 1e5)(1)
      for i = 1, #indices do
        counts[indices[i]] = counts[indices[i]] + 1
      end
      assert.same({ 0, 0, 0 }, { counts[1], counts[3], counts[6] })
      assert.near(10000, counts[2], 500)
      assert.near(20000, counts[4], 600)
      assert.near(70000, counts[5], 700)
    end
  end)

  it("draws as many as there are weights by default, from its own copy of them", function()
    local weights = shstore.from("float32", { 0, 0.5, 0 })
    local sampler = data.weighted(weights)
    weights:fill(1):release()
    assert.same({ 2, 2, 2 }, sampler(1):totable())
  end)

  it("raises on misuse", function()
    for _, weight in ipairs { -1, 0 / 0, math.huge, true } do
      assert.matches("weights%[2%] must be", support.error_of(data.weighted, { 1, weight }))
    end
    assert.matches("more than 0", support.error_of(data.weighted, { 0, 0 }))
    assert.matches("more than 0", support.error_of(data.weighted, {}))
    assert.matches("count", support.error_of(data.weighted, { 1 }, -1))
  end)
end)

for name, sampler in pairs {
  ["data.buckets"] = data.buckets(LENGTHS, { max_tokens = 100000 }),
  ["data.weighted"] = data.weighted(LENGTHS, 20),
} do
  describe("the sampler of " .. name, function()
    local function new_loader(options)
      options.sampler, options.sample, options.workers = sampler, tostring, 0
      return shstore.loader(options)
    end

    local function rest_of(next_batch)
      local batches = {}
      for batch in next_batch do
        batches[#batches + 1] = table.concat(batch, " ")
      end
      return batches
    end

    it("depends on the loader's seed and epoch alone, and resumes", function()
      local loader = new_loader { seed = 5 }
      local first, second = rest_of(loader:epoch()), rest_of(loader:epoch())
      assert.not_same(first, second)
      assert.not_same(first, rest_of(new_loader({ seed = 6 }):epoch()))
      loader = new_loader { seed = 5 }
      loader:epoch(2)()
      local resumed = new_loader { resume = loader:state() }
      assert.same({ unpack(second, 2) }, rest_of(resumed:epoch()))
    end)

    for _, start in ipairs(helpers.STARTS) do
      it("draws the same in workers that " .. start, function()
        local function draw()
          math.randomseed(3)
          local drawn = sampler(1)
          return type(drawn) == "table" and drawn or drawn:totable()
        end
        local pool = shstore.pool { workers = 1, start = start }
        assert.same(draw(), pool:call(draw))
        pool:close()
      end)
    end
  end)
end
