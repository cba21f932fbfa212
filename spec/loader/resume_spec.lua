local fixture = require "spec.fixtures.loader-state-v1"
local helpers = require "spec.loader.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local drain, new_loader = helpers.drain, helpers.loader
local error_of = support.error_of

describe("a loader's state", function()
  local function place(loader)
    return { loader:state().epoch, loader:state().batch }
  end

  it("names the batch to come next", function()
    local loader = new_loader()
    assert.same({ 1, 1 }, place(loader))
    local iterator = loader:epoch(4)
    assert.same({ 4, 1 }, place(loader))
    iterator()
    assert.same({ 4, 2 }, place(loader))
    assert.same({ 4, 2 }, place(new_loader { resume = loader:close():state() }))
  end)

  it("leads to the whole next epoch after the last batch", function()
    local loader = new_loader { shuffle = true, seed = "none" }
    local iterator = loader:epoch()
    for _ = 1, #loader do
      iterator()
    end
    local resumed =
      new_loader { shuffle = true, seed = "none", workers = 1, resume = loader:state() }
    assert.same({ drain(loader:epoch(2)) }, { drain(resumed:epoch()) })
    assert.same({ 10, { 3, 1 } }, { resumed:stats().samples, place(resumed) })
  end)

  it("applies once, and only to its own epoch", function()
    local loader = new_loader()
    loader:epoch(2)()
    local resumed = new_loader { resume = loader:state() }
    assert.same({ 2, 3 }, { #drain(resumed:epoch(2)), #drain(resumed:epoch(2)) })
    assert.equal(3, #drain(new_loader({ resume = loader:state() }):epoch(3)))
  end)

  it("may be in epoch 0, for a caller that counts from there", function()
    local loader = new_loader { shuffle = true }
    local whole, first = drain(loader:epoch(0)), drain(loader:epoch())
    assert.are_not.same(whole, first)
    assert.same(first, (drain(loader:epoch(1))))
    loader:epoch(0)()
    assert.same({ 0, 2 }, place(loader))
    local resumed = new_loader { shuffle = true, resume = loader:state() }
    assert.same({ unpack(whole, 2) }, (drain(resumed:epoch())))
  end)

  it("resumes a random sampler in a new process", function()
    local options = [[
      local helpers, shstore = require "spec.loader.helpers", require "shstore"
      local options = helpers.options { size = 1000, seed = "none", sampler = function()
        local indices = {}
        for i = 1, 30 do indices[i] = math.random(1000) end
        return indices
      end }
      local function show(iterator)
        local batches, draws = helpers.drain(iterator)
        print(table.concat(helpers.flatten(helpers.flatten { batches, draws }), " "))
      end
    ]]
    local path = support.tmpdir() .. "/state"
    local unbroken = support
      .start(options .. [[
      local loader = shstore.loader(options)
      helpers.drain(loader:epoch())
      local iterator = loader:epoch()
      for _ = 1, 3 do iterator() end
      require("spec.support").write_file(..., shstore.encode(loader:state()))
      show(iterator)
      show(loader:epoch())
    ]], { args = { path } })
      :get()
    local resumed = support
      .start(options .. [[
      options.resume, options.workers = shstore.decode(require("spec.support").read_file(...)), 3
      local loader = shstore.loader(options)
      show(loader:epoch())
      show(loader:epoch())
    ]], { args = { path } })
      :get()
    assert.equal(2 * (18 + 30), select(2, unbroken:gsub("%d+", "")))
    assert.equal(unbroken, resumed)
  end)

  it("is refused by a loader that would give another order", function()
    local saved = new_loader({ workers = 0 }):state()
    for expected, options in pairs {
      ["size = 10, but this loader has 11"] = { size = 11 },
      ["batch_size = 4"] = { batch_size = 5 },
      ["seed = 1"] = { seed = 2 },
      ["world = 1"] = { shard = { 0, 2 } },
      ["shuffle = false, but this loader has true"] = { shuffle = true },
      ["drop_last = false"] = { drop_last = true },
      ["sampler = false"] = { sampler = print },
      ["#sources = nil"] = helpers.streamed {},
    } do
      options.resume = saved
      assert.matches(expected, error_of(new_loader, options))
    end
  end)

  it("is refused for another even only where there are several ranks", function()
    new_loader { workers = 0, even = false, resume = new_loader({ workers = 0 }):state() }
    local saved = new_loader({ workers = 0, shard = { 0, 3 } }):state()
    local options = { shard = { 0, 3 }, even = false, resume = saved }
    assert.matches("even = true, but this loader has false", error_of(new_loader, options))
  end)

  it("is refused by a sampler that chooses otherwise", function()
    local function resumed_with(chosen, saved)
      local function sampler()
        return chosen
      end
      return new_loader { workers = 0, sampler = sampler, resume = saved }
    end
    local loader = resumed_with { { 1, 2 }, { 3 }, { 4 } }
    loader:epoch()()
    local saved = resumed_with({}, loader:close():state()):state()
    assert.same({ { 3 }, { 4 } }, (drain(resumed_with({ { 1, 2 }, { 3 }, { 4 } }, saved):epoch())))
    for _, chosen in ipairs {
      { { 2, 1 }, { 3 }, { 4 } },
      { { 1 }, { 2, 3 }, { 4 } },
      { 1, 2, 3, 4 },
    } do
      local other = resumed_with(chosen, saved)
      assert.matches("the sampler chose other samples for epoch 1", error_of(other.epoch, other))
    end
  end)

  it("of version 1 still means the same batches and draws", function()
    local options =
      { size = 21, seed = 2024, shuffle = true, shard = { 1, 2 }, resume = fixture.state }
    assert.same(fixture.state, new_loader(options):state())
    assert.same({ fixture.indices, fixture.draws }, { helpers.epoch(options) })
    local drawn
    function options.sampler()
      drawn = math.random(1e6)
      return {}
    end
    helpers.epoch(options)
    assert.equal(fixture.sampler_draw, drawn)
  end)

  it("of version 2 still means the same batches and draws", function()
    local fixtures = require "spec.fixtures.loader-state-v2"
    local function sampler()
      return { unpack(support.sequence(121), 101) }
    end
    local function stream(path)
      return helpers.count_up { id = tonumber(path:match "%d"), count = math.random(3, 5) }
    end
    local paths = { "set/1", "set/2", "set/3", "set/4", "set/5" }
    for name, options in pairs {
      elastic = { batch_size = 3, sampler = sampler },
      stream = { sources = paths, stream = stream, shuffle_buffer = 3, batches = 5 },
    } do
      options.size, options.seed, options.shuffle, options.shard = "none", 2024, true, { 1, 2 }
      options.resume = fixtures[name].state
      local loader = new_loader(options)
      local iterator = loader:epoch()
      assert.same(fixtures[name].state, loader:state())
      local items, draws = helpers.drain_stream(iterator)
      assert.same({ fixtures[name].items, fixtures[name].draws }, { items, draws })
    end
  end)

  it("of a newer version is refused by name", function()
    local newer = assert(shstore.decode(shstore.encode(fixture.state)))
    newer.version = 3
    assert.matches("resume has format version 3", error_of(new_loader, { resume = newer }))
  end)
end)
