local has_torch, torch = pcall(require, "torch")
if not has_torch then
  pending "shstore.torch: Torch7 is not installed"
  return
end

local adapter = require "shstore.torch"
local ffi = require "ffi"
local helpers = require "spec.torch7.helpers"
local pools = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local call, assert_raises = helpers.call, helpers.assert_raises

local function collect()
  for _ = 1, 3 do
    collectgarbage()
  end
end

local function mapped_tensor()
  return torch.ByteTensor(torch.ByteStorage(support.write_file(support.tmpdir() .. "/file", "abc")))
end

describe("totensor", function()
  it("gives each of Torch7's types, on the same memory", function()
    for name in ("Byte Char Short Int Long Half Float Double"):gmatch "%a+" do
      local storage = shstore.from(name, { { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } }):slice(2, 2)
      local tensor = adapter.totensor(storage)
      assert.equal("torch." .. name .. "Tensor", torch.typename(tensor))
      assert.same({ { 4, 5, 6 }, { 7, 8, 9 } }, tensor:double():totable())
      tensor[2][1] = 50
      assert.equal(50, storage[4])
      assert.equal(storage, adapter.fromtensor(tensor))
    end
  end)

  it("keeps the memory until the last tensor has gone", function()
    local storage = shstore.new("float32", { 2, 2 }):fill(3)
    local weak, holder = storage:weak(), { adapter.totensor(storage)[2] }
    storage:release()
    collect()
    assert.same({ false, 6 }, { weak:expired(), holder[1]:sum() })
    holder[1] = nil
    collect()
    assert.is_true(weak:expired())
  end)

  it("keeps the owner of wrapped memory for as long", function()
    local owners, holder = setmetatable({}, { __mode = "k" }), {}
    local function make()
      local owner = ffi.new("float[2]", 1, 2)
      owners[owner] = true
      holder[1] = adapter.totensor(shstore.wrap("float32", owner, 2, owner)):narrow(1, 2, 1)
    end
    make()
    collect()
    assert.is_not_nil(next(owners))
    assert.equal(2, holder[1]:sum())
    holder[1] = nil
    collect()
    collect()
    assert.is_nil(next(owners))
  end)

  it("keeps that owner past the end of a scope", function()
    local owners = setmetatable({}, { __mode = "k" })
    local tensor = shstore.scope(function()
      local owner = ffi.new("float[2]", 1, 2)
      owners[owner] = true
      return adapter.totensor(shstore.wrap("float32", owner, 2, owner))
    end)
    collect()
    assert.same({ true, 3 }, { next(owners) ~= nil, tensor:sum() })
  end)

  it("stops private memory from moving under the tensor", function()
    local storage = shstore.new("int32", 2, { shared = false })
    adapter.totensor(storage):fill(1)
    assert_raises("data()", storage.share, storage)
  end)

  it("gives an empty tensor for no elements", function()
    assert.equal(0, adapter.totensor(shstore.new("int32", { 0, 4 })):dim())
  end)

  it("refuses what Torch7 cannot stand for", function()
    assert_raises("read-only", adapter.totensor, shstore.new("int32", 1):readonly())
    for _, type in ipairs { "uint16", "uint32", "uint64", "bfloat16" } do
      assert_raises("no tensor of " .. type, adapter.totensor, shstore.new(type, 1))
    end
    assert_raises("must be a storage", adapter.totensor, torch.Tensor(1))
  end)

  it("keeps a loop that drops its tensors in bounded memory", function()
    local most = 0
    for _ = 1, 300 do
      adapter.totensor(shstore.new("uint8", 2 ^ 22, { zero = false }))
      most = math.max(most, shstore.stats().live_bytes)
    end
    assert.is_true(most < 2 ^ 29)
  end)
end)

describe("fromtensor", function()
  it("moves the storage once, and the other tensors on it follow", function()
    local whole = torch.range(1, 6):view(3, 2)
    local column = whole:select(2, 1)
    local storage = adapter.fromtensor(whole:narrow(1, 2, 2))
    assert.same({ "heap", { 2, 2 } }, { storage:sharing(), storage:shape() })
    storage[1] = 30
    assert.same({ 1, 30, 5 }, column:totable())
    assert.equal(storage, adapter.fromtensor(whole):slice(2, 2))
  end)

  it("stays shared as the storage shrinks, and gets a copy of its own when it grows", function()
    local tensor = torch.range(1, 4)
    local old, last = adapter.fromtensor(tensor), tensor:narrow(1, 2, 1)
    tensor:resize(2):storage():resize(2)
    tensor[1] = 10
    tensor:resize(1000)[2] = 20
    assert.same({ { 10, 2, 3, 4 }, 10, 20 }, { old:totable(), tensor[1], last[1] })
    local weak = old:weak()
    old:release()
    collect()
    assert.is_true(weak:expired())

    adapter.fromtensor(tensor:resize(2000))[2000] = 30
    assert.same({ 20, 30 }, { tensor:resize(3000)[2], tensor[2000] })
    assert.equal(0, tensor:storage():resize(0):size())
  end)

  it("leaves the storage shared when it cannot grow", function()
    local tensor = torch.zeros(1)
    local storage = adapter.fromtensor(tensor)
    assert_raises("not enough memory", tensor:storage().resize, tensor:storage(), 2 ^ 50)
    storage[1] = 5
    assert.equal(5, tensor[1])
  end)

  it("moves what a view of a storage looks at, and mends the views that it is given", function()
    local elements = torch.IntStorage { 1, 2, 3, 4 }
    local front, back = torch.IntStorage(elements, 1, 2), torch.IntStorage(elements, 3, 2)
    adapter.fromtensor(torch.IntTensor(front)):fill(7)
    adapter.fromtensor(torch.IntTensor(back)):fill(8)
    assert.same({ { 7, 7, 8, 8 }, { 8, 8 } }, { elements:totable(), back:totable() })
  end)

  it("gives an empty storage for an empty tensor", function()
    local storage = adapter.fromtensor(torch.ShortTensor())
    assert.same({ "int16", 0 }, { storage:type(), #storage })
  end)

  it("refuses what cannot move, and leaves it as it was", function()
    local mapped, foreign = mapped_tensor(), ffi.new "float[1]"
    local borrowed = torch.FloatStorage(1, tonumber(ffi.cast("intptr_t", foreign)))
    assert_raises("mapped from a file", adapter.fromtensor, mapped)
    assert.same({ 97, 98, 99 }, mapped:totable())
    assert_raises("borrows foreign memory", adapter.fromtensor, torch.FloatTensor(borrowed))
    assert_raises("9 dimensions", adapter.fromtensor, torch.Tensor(torch.LongStorage(9):fill(1)))
    assert_raises("not contiguous", adapter.fromtensor, torch.Tensor(2, 3):t())
    assert_raises("must be a Torch7 tensor", adapter.fromtensor, torch.FloatStorage(1))
    assert_raises("must be a Torch7 tensor", adapter.fromtensor)
  end)
end)

describe("an encoded tensor", function()
  local function round_trip(value, options)
    return assert(shstore.decode(shstore.encode(value, options)))
  end

  it("keeps its sizes, strides and aliasing, and its memory stays where it is", function()
    for _, options in ipairs { {}, { copy = true } } do
      local matrix = torch.range(1, 6):view(2, 3)
      local address = matrix:data()
      local sent = { matrix:t(), matrix[2], matrix:storage(), torch.ones(1):expand(4) }
      local copy = round_trip(sent, options)
      assert.same({ 1, 3 }, copy[1]:stride():totable())
      assert.same({ 0 }, copy[4]:stride():totable())
      copy[2][1] = 40
      assert.same({ 40, 40, 4 }, { copy[1][1][2], copy[3][4], matrix[2][1] })
      assert.is_true(address == matrix:data())
      matrix:resize(100)
    end
  end)

  it("goes by reference if it is shared already, unless it is to be stored", function()
    local tensor = adapter.totensor(shstore.new("float32", 4):slice(2, 3))
    round_trip(tensor:narrow(1, 2, 2)):fill(1)
    round_trip(tensor, { copy = true }):fill(2)
    assert.same({ 0, 1, 1 }, tensor:totable())
  end)

  it("may be empty or mapped", function()
    local copy = round_trip { torch.IntTensor(), torch.IntStorage(), mapped_tensor() }
    assert.equal(5, copy[1]:resize(5):nElement())
    assert.equal(5, copy[2]:resize(5):size())
    assert.same({ 97, 98, 99 }, copy[3]:totable())
  end)
end)

-- Large enough for Torch7 to use OpenMP, which then hangs in a forked child with several threads.
local function use_openmp()
  return torch.ones(200000):add(1):sum()
end

pools.each_start(describe, "tensors in a pool", function(new_pool)
  it("reach a worker that has not loaded Torch7, and come back", function()
    local shared, private = adapter.totensor(shstore.new("float32", 2)), torch.zeros(2)
    local sum = new_pool():call(function()
      return shared:fill(1):double() + private:fill(2)
    end)
    assert.same({ { 3, 3 }, 2, 0 }, { sum:totable(), shared:sum(), private:sum() })
  end)

  it("have workers that can use OpenMP, and draw differently", function()
    use_openmp()
    local draws = new_pool():broadcast(function()
      use_openmp()
      return torch.uniform()
    end)
    assert.are_not.equal(draws[1], draws[2])
  end)
end)

helpers.each_start(describe, "tensors in threads", function(new_pool)
  it("are copied by default, even shared ones, and can be resized", function()
    local shared = adapter.totensor(shstore.new("float32", 2))
    local pool, results = new_pool(2, function()
      return shared:add(1):sum()
    end)
    assert.same({ { 2 }, { 2 } }, results)
    local returned = call(pool, function()
      return shared:resize(3):fill(1)
    end)
    assert.same({ 0, 3 }, { shared:sum(), returned:sum() })
    returned:resize(100)
  end)

  it("are moved and shared by threads.sharedserialize, in both directions", function()
    helpers.use_serializer(helpers.SHARING)
    local pool, matrix, elements = new_pool(1), torch.zeros(2, 2), torch.IntStorage(2)
    local kept = call(pool, function(column)
      column:fill(1)
      elements:fill(2)
      _G.kept = torch.zeros(1)
      return _G.kept
    end, matrix:select(2, 2))
    call(pool, function()
      _G.kept:fill(3)
    end)
    assert.same({ { 0, 1 }, { 0, 1 } }, matrix:totable())
    assert.same({ 2, 3 }, { elements[2], kept[1] })
    assert_raises("mapped from a file", call, pool, print, mapped_tensor())
    local private = adapter.totensor(shstore.new("int32", 1, { shared = false }))
    assert_raises("on private memory", call, pool, print, private)
  end)

  it("let a model that a job has shared go on to a larger batch, on either side", function()
    local has_nn, nn = pcall(require, "nn")
    if not has_nn then
      require("spec.support.scope").skip "nn is not installed"
    end
    helpers.use_serializer(helpers.SHARING)
    local model = nn.Sequential():add(nn.Linear(3, 2)):add(nn.Tanh())
    local expected = model:forward(torch.ones(2, 3))[1]:totable()
    local pool = new_pool(1, function()
      require "nn"
    end)
    local function last_row(rows)
      return model:forward(torch.ones(rows, 3))[rows]:totable()
    end
    assert.are.near(expected[1], call(pool, last_row, 50)[1], 1e-12)
    assert.are.near(expected[1], last_row(100)[1], 1e-12)
    call(pool, function()
      model:get(1).weight:zero()
      model:get(1).bias:zero()
    end)
    assert.same({ 0, 0 }, last_row(200))
  end)

  it("have Torch7 loaded, seeded anew and on one thread before init", function()
    torch.manualSeed(1)
    use_openmp()
    local _, results = new_pool(2, function()
      return _G.torch.getnumthreads(), _G.torch.uniform(), use_openmp()
    end)
    assert.same({ 1, 1 }, { results[1][1], results[2][1] })
    assert.are_not.equal(results[1][2], results[2][2])
  end)
end)
