local helpers = require "spec.torch7.helpers"
local shstore = require "shstore"
local support = require "spec.support"
local tds = require "shstore.tds"

local assert_raises, call = helpers.assert_raises, helpers.call

local function plain(container)
  local contents = {}
  for key, value in pairs(container) do
    contents[key] = type(value) == "cdata" and plain(value) or value
  end
  return contents
end

local function assign(container, key, value)
  container[key] = value
end

describe("a tds.Hash", function()
  it("is indexed, counted and walked as in Torch7", function()
    local hash = tds.hash()
    hash.get, hash.address, hash[2.5], hash[false], hash.gone = "a", 1, true, false, 1
    hash.gone = nil
    assert.same({ get = "a", address = 1, [2.5] = true, [false] = false }, plain(hash))
    assert.same({ 4, "a", false }, { #hash, hash.get, hash[false], hash.absent })
  end)

  it("converts the tables that it is made from, and refuses any later", function()
    local contents = { list = { 1, { 2 } }, record = { name = "x" }, empty = {} }
    local hash = tds.Hash(contents)
    assert.same(contents, plain(hash))
    assert.matches("^tds.Vec", tostring(hash.empty))
    assert_raises("value must be a string, number", assign, hash, "key", {})
    assert_raises("key must be", assign, hash, hash, 1)
    assert_raises("contents must be a table", tds.Hash, 1)
    assert.equal(3, #hash)
  end)

  it("holds other containers by reference, as the same objects", function()
    local hash, inner = tds.Hash(), tds.Vec()
    hash.inner, hash.count = inner, tds.AtomicCounter()
    hash.inner:insert "x"
    assert.is_true(rawequal(inner, hash.inner))
    support.collect()
    hash.count:inc()
    assert.same({ "x", 1 }, { inner[1], hash.count:get() })
  end)

  it("prints its first entries", function()
    local expected =
      "tds.Hash[1]{\nkey : tds.Vec[2]{\n          1 : a\n          2 : nil\n      }\n}"
    local hash = tds.Hash { key = { "a" } }
    hash.key:resize(2)
    assert.equal(expected, tostring(hash))
    assert.matches("\n   20 : 20\n...\n}", tostring(tds.Vec(support.sequence(21))), 1, true)
  end)
end)

describe("a tds.Vec", function()
  it("counts nil as an element, and lengthens when assigned past its end", function()
    local vec, indices = tds.vec(4, nil, false), {}
    vec[5], vec[6] = "five", nil
    vec:insert(nil)
    for i in ipairs(vec) do
      indices[#indices + 1] = i
    end
    assert.same(support.sequence(7), indices)
    assert.same({ 4, nil, false, nil, "five" }, plain(vec))
    vec:resize(2)
    vec:resize(5)
    assert.same({ 5, { 4 } }, { #vec, plain(vec) })
  end)

  it("inserts, removes, sorts and joins", function()
    local vec = tds.Vec { "c", "a" }
    vec:insert "b"
    vec:insert(1, "d")
    vec:insert(5, "a")
    assert.equal("dcaba", vec:concat())
    vec:remove(2)
    vec:remove(9)
    vec:sort(function(a, b)
      return a <= b
    end)
    assert.equal("a b d", vec:concat(" ", 2))
    vec:remove()
    assert.equal("a,a,b", vec:concat ",")
  end)

  it("refuses misuse, and changes nothing", function()
    local vec = tds.Vec(1, 2)
    assert_raises("index must be a number from 1", assign, vec, 0, 1)
    assert_raises("index must be a number from 1", tds.Vec, { name = 1 })
    assert_raises("value must be", assign, vec, 9, {})
    assert_raises("is a coroutine", vec.insert, vec, 1, coroutine.create(print))
    assert_raises("index is out of range", vec.insert, vec, 4, 1)
    assert_raises("compare must be a function", vec.sort, vec)
    assert_raises("no method", function()
      return vec.push
    end)
    assert.equal("1 2", vec:concat " ")
  end)

  it("loses nothing that processes append at once", function()
    local vec, children, sum = tds.Vec(), {}, 0
    for i = 1, 3 do
      children[i] = support.fork(function()
        for number = i, 6000, 3 do
          vec:insert(number)
        end
      end)
    end
    for _, child in ipairs(children) do
      child:get()
    end
    for _, number in ipairs(vec) do
      sum = sum + number
    end
    assert.same({ 6000, 6000 * 6001 / 2 }, { #vec, sum })
  end)
end)

describe("a tds.AtomicCounter", function()
  it("gives its count from before, and outlives a scope", function()
    local counter = shstore.scope(function()
      return shstore.decode(shstore.encode(tds.AtomicCounter()))
    end)
    assert.same({ 0, 1, 2 }, { counter:inc(), counter:inc(), counter:get() })
    counter:set(-5)
    assert.equal("tds.AtomicCounter=-5", tostring(counter))
  end)
end)

describe("tds", function()
  it("reads the copies that version 1 stored", function()
    local bytes = support.read_file(support.root .. "/spec/fixtures/message-v1-tds.bin")
    local hash, counter = unpack((assert(shstore.decode(bytes))))
    assert.same({ list = { 1, nil, "three" }, [true] = 2.5 }, plain(hash))
    assert.same({ 4, 7 }, { #hash.list, counter:get() })
  end)

  it("compiles into loops", function()
    local hash, vec, counter = tds.Hash(), tds.Vec(), tds.AtomicCounter()
    support.assert_compiled(function()
      for i = 1, 2000 do
        hash[i], vec[i] = "text", i
        counter:set(counter:inc() + #hash[i] + vec[#vec] - #hash)
      end
    end)
    assert.equal(8000, counter:get())
  end)
end)

helpers.each_start(describe, "tds", function(new_pool, start)
  local function change_in_worker()
    local hash, vec, counter = tds.Hash { inner = { 1 } }, tds.Vec(1, nil, 3), tds.AtomicCounter()
    counter:set(10)
    local made = call(new_pool(1), function()
      hash.inner[2], vec[2] = 2, counter:inc()
      return tds.Hash { seen = #vec + #hash.inner + counter:get() }
    end)
    assert.equal(16, made.seen)
    return { plain(hash), plain(vec), counter:get() }
  end

  it("is shared by threads.sharedserialize", function()
    helpers.use_serializer(helpers.SHARING)
    assert.same({ { inner = { 1, 2 } }, { 1, 10, 3 }, 11 }, change_in_worker())
  end)

  it("is copied by threads.serialize", function()
    assert.same({ { inner = { 1 } }, { 1, nil, 3 }, 10 }, change_in_worker())
  end)

  it("is supplied by shstore.compat, in workers too", function()
    local ended = helpers.run_with_compat(
      start,
      [[
        local function check_modules()
          local tds = require "tds"
          assert(tds == require "shstore.tds" and require "tds.hash" == tds.Hash)
          assert(require "tds.vec" == tds.Vec and require "tds.atomic" == tds.AtomicCounter)
        end
        require "threads"(1, check_modules):terminate()
        check_modules()
      ]]
    )
    assert(ended.ok, ended.stderr)
  end)
end)

describe("tds with Torch7", function()
  local has_torch, torch = pcall(require, "torch")
  if not has_torch then
    return pending "Torch7 is not installed"
  end

  it("shares the elements of the tensors that it holds", function()
    helpers.use_serializer(helpers.SHARING)
    local tensor = torch.range(1, 6):view(2, 3):t()
    local vec = tds.Vec(tds.Hash { tensor = tensor }, torch.IntStorage { 1 })
    local pool = require "shstore.threads"(1)
    call(pool, function()
      vec[1].tensor:mul(2)
      vec[2][1], vec[3] = 5, torch.FloatTensor { 7 }
    end)
    pool:terminate()
    assert.same({ { 2, 8 }, { 4, 10 }, { 6, 12 } }, tensor:totable())
    assert.same({ 5, 7 }, { vec[2][1], vec[3][1] })
  end)

  it("is named, saved and loaded by it", function()
    local vec, counter = tds.Vec("a", nil, torch.ones(2)), tds.AtomicCounter()
    counter:set(3)
    local loaded = torch.deserialize(torch.serialize(tds.Hash { vec, vec, counter }))
    vec[3]:zero()
    assert.same({ "tds.Hash", "tds.Vec" }, { torch.typename(loaded), torch.type(loaded[1]) })
    assert.is_true(rawequal(loaded[1], loaded[2]))
    assert.same({ 3, 2, 3 }, { #loaded[1], loaded[1][3]:sum(), loaded[3]:get() })
    assert.equal("a nil", vec:concatstorage(" ", 1, 2):string())
  end)
end)
