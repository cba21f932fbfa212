local helpers = require "spec.loader.helpers"
local pools = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local drain, error_of, new_loader = helpers.drain, support.error_of, helpers.loader

for name, how in pairs {
  ["no workers"] = { workers = 0 },
  ["forked workers"] = { workers = 2, start = "fork" },
  ["fresh workers"] = { workers = 2, start = "fresh" },
  ["spawned workers"] = { workers = 2, start = "spawn" },
} do
  describe("a loader with " .. name, function()
    local function loader_with(options)
      options.workers, options.start = how.workers, how.start
      return new_loader(options)
    end

    it("fills fields by sample and by batch alike", function()
      local images = shstore.from("uint8", support.sequence(60)):reshape { 10, 2, 3 }
      for style, fill in pairs {
        sample = function(index, out, epoch)
          out.image:copy(images:row(index), 0.5)
          out.label[1] = epoch
          assert(#out.image:shape() == 2 and #out.label == 1)
        end,
        batch = function(indices, out, epoch)
          out.image:gather(images, indices, 0.5)
          out.label:fill(epoch)
        end,
      } do
        local fields = { image = { "float", 2, 3 }, label = "int64" }
        local loader, sizes = loader_with { fields = fields, shuffle = true, [style] = fill }, {}
        for batch, indices in loader:epoch(7) do
          local expected = shstore.new("float32", { #indices, 2, 3 }):gather(images, indices, 0.5)
          assert.same({ expected:shape(), "float32" }, { batch.image:shape(), batch.image:type() })
          assert.same(expected:totable(), batch.image:totable())
          assert.same({ { #indices }, 7 }, { batch.label:shape(), batch.label[#indices] })
          assert.equal("int64", indices:type())
          sizes[#sizes + 1] = #indices
        end
        assert.same({ 4, 4, 2 }, sizes)
        assert.same({ 3, 10 }, { #loader, loader:stats().samples })
      end
    end)

    it("delivers what the function returned when there are no fields", function()
      local lists = loader_with {
        sample = function(index, out)
          assert(out == nil)
          return index ~= 2 and { shstore.from("int32", { index }) } or nil
        end,
      }
      local list = lists:epoch()()
      assert.same({ 1, nil, 4 }, { list[1][1][1], list[2], list[4][1][1] })
      local values = loader_with {
        batch = function(indices, out)
          return out == nil and indices
        end,
      }
      assert.same({ 1, 2, 3, 4 }, values:epoch()():totable())
    end)

    it("lets sample read a local that init set, also after a restart", function()
      local id
      local loader = loader_with {
        max_jobs = 1,
        init = function(worker_id)
          id = worker_id
        end,
        sample = function()
          return id == shstore.worker().id
        end,
      }
      for batch in loader:epoch() do
        assert.is_true(batch[1])
      end
      assert.is_nil(id)
    end)

    it("lets broadcast change what samples see", function()
      local loader = loader_with {
        sample = function()
          return shstore.worker().mode
        end,
      }
      local ids = loader:broadcast(function(mode)
        shstore.worker().mode = mode
        return shstore.worker().id
      end, "test")
      assert.same(support.sequence(math.max(how.workers, 1)), ids)
      assert.same({ "test", "test", "test", "test" }, (loader:epoch()()))
    end)
  end)
end

describe("a loader's batches", function()
  for _, style in ipairs { "sample", "batch" } do
    it("start zeroed in recycled memory, by " .. style, function()
      local loader = new_loader {
        size = 200,
        fields = { x = { "uint8", 5000 } },
        [style] = function(_, out)
          assert(not out.x:bytes():find "[^%z]")
          out.x:fill(255)
        end,
      }
      for batch in loader:epoch() do
        batch.x:release()
      end
      assert.equal(200, loader:stats().samples)
    end)
  end

  it("are as drop_last and size say", function()
    assert.same({ { 1, 2, 3, 4 }, { 5, 6, 7, 8 } }, (helpers.epoch { drop_last = true }))
    assert.same({}, (helpers.epoch { size = 3, drop_last = true }))
    assert.same({}, (helpers.epoch { size = 0, shuffle = true }))
    assert.same({ { 1 }, { 2 } }, (helpers.epoch { size = 2, batch_size = "none" }))
  end)

  it("can have empty fields", function()
    local loader = new_loader { fields = { x = { "int8", 0, 3 } }, sample = function() end }
    assert.same({ 4, 0, 3 }, loader:epoch()().x:shape())
  end)

  it("are right when they are too large for the cache", function()
    local length = 2 ^ 21 + 3
    local bytes = shstore.new("uint8", length)
    for i = 1, length do
      bytes[i] = i % 251
    end
    local floats = shstore.new("float32", length):copy(bytes, 2)
    local loader = new_loader {
      size = 4,
      batch_size = 4,
      zero = false,
      fields = { x = { "float32", length } },
      sample = function(index, out)
        if index % 2 == 0 then
          out.x:copy(bytes, 2)
        else
          out.x:copy(floats)
        end
      end,
    }
    local batch = loader:epoch()()
    for row = 1, 4 do
      assert.is_true(batch.x:row(row):bytes() == floats:bytes())
    end
  end)

  it("survive a sample that releases, redirects or keeps its views", function()
    local kept
    local loader = new_loader {
      workers = 1,
      prefetch = 0,
      fields = { x = "int32" },
      sample = function(index, out)
        assert(index ~= 5 or not pcall(kept.fill, kept, -1))
        out.x[1], kept = index, out.x
        if index % 2 == 0 then
          out.x:release()
        else
          out.x:set(shstore.new("int32", 9))
        end
      end,
    }
    for batch, indices in loader:epoch() do
      assert.same(indices:totable(), batch.x:totable())
    end
  end)

  it("stay as they were when kept, and leave the next epoch whole after a break", function()
    local loader = new_loader {
      size = 400,
      fields = { x = "int32" },
      sample = function(index, out, epoch)
        out.x[1] = epoch * 1000 + index
      end,
    }
    local kept = {}
    for epoch = 1, 50 do
      kept[epoch] = loader:epoch()()
    end
    local seen = 0
    for batch in loader:epoch() do
      for i = 1, #batch.x do
        seen = seen + 1
        assert.equal(51000 + seen, batch.x[i])
      end
    end
    loader:close()
    assert.equal(400, seen)
    for epoch, batch in ipairs(kept) do
      assert.same({ epoch * 1000 + 1, epoch * 1000 + 4 }, { batch.x[1], batch.x[4] })
    end
  end)

  it("are made no further ahead than prefetch", function()
    local made = shstore.new("int32", 1)
    local loader = new_loader {
      size = 100,
      prefetch = 3,
      batch = function()
        return made:atomic_add(1, 1)
      end,
    }
    local iterator = loader:epoch()
    for taken = 1, 3 do
      iterator()
      loader:broadcast(os.time)
      assert.equal(taken + 3, made[1])
    end
  end)

  it("are by default made far ahead only for workers that have a CPU", function()
    support.require_program "taskset"
    local cpu = support.read_file("/proc/self/status"):match "Cpus_allowed_list:%s*(%d+)"
    local function made_ahead(workers)
      local script = ([[
        local shstore = require "shstore"
        local made = shstore.new("int32", 1)
        local loader = shstore.loader {
          size = 100, workers = %d, fields = { x = "int8" },
          batch = function() made:atomic_add(1, 1) end,
        }
        loader:epoch()()
        loader:broadcast(os.time)
        io.write(made[1] - 1)
        loader:close()
      ]]):format(workers)
      return tonumber(support.start({ "taskset", "-c", cpu, support.luajit, "-e", script }):get())
    end
    assert.same({ 8, 8, 12 }, { made_ahead(1), made_ahead(3), made_ahead(6) })
  end)

  it("overtake a slow one with ordered = false", function()
    local gate = pools.gate()
    local loader = new_loader {
      size = 20,
      batch_size = 1,
      prefetch = 2,
      ordered = false,
      sample = function(index)
        return index == 1 and pools.pass(gate)
      end,
    }
    local iterator = loader:epoch()
    for index = 2, 20 do
      assert.equal(index, select(2, iterator())[1])
    end
    pools.open(gate)
    assert.same({ { 1 } }, (drain(iterator)))
    assert.matches("ordered = false", error_of(loader.state, loader))
  end)

  it("come from a file that init opened in each worker", function()
    local path, records = support.tmpdir() .. "/records", {}
    for i = 1, 1000 do
      records[i] = ("%08d"):format(i)
    end
    support.write_file(path, table.concat(records))
    local file = assert(io.open(path))
    local options = { size = 1000, workers = 4, shuffle = true }
    function options.sample(index)
      file:seek("set", (index - 1) * 8)
      return tonumber(file:read(8))
    end
    assert.matches("sample.*upvalue.*file", error_of(new_loader, options))
    file:close()
    file = nil
    function options.init()
      file = assert(io.open(path))
    end
    local loader = new_loader(options)
    for batch, indices in loader:epoch() do
      assert.same(indices:totable(), batch)
    end
    assert.equal(1000, loader:stats().samples)
  end)
end)

describe("a loader's misuse", function()
  it("raises at the caller's line, naming the option", function()
    for expected, options in pairs {
      ['unknown option "shufle"'] = { shufle = true },
      ["size must be an integer"] = { size = "none" },
      ["batch_size is out of range"] = { batch_size = 0 },
      ["either a sample function or a batch"] = { sample = print, batch = print },
      ["sampler must be a function"] = { sampler = {} },
      ["shuffle must be a boolean"] = { shuffle = 1 },
      ["seed must be a finite number"] = { seed = 0 / 0 },
      ["prefetch is out of range"] = { prefetch = -1 },
      ["on_error must be"] = { on_error = "ignore" },
      ["workers is out of range"] = { workers = -1 },
      ["fields.x's type must be"] = { fields = { x = "float128" } },
      ["fields.x must be"] = { fields = { x = { 28, 28 } } },
      ["fields.x[3] must be an integer"] = { fields = { x = { "int8", 2, 0.5 } } },
      ["the limit is 7"] = { fields = { x = { "int8", 1, 1, 1, 1, 1, 1, 1, 1 } } },
      ["shard must be"] = { shard = "mpi" },
      ["shard's rank is out of range"] = { shard = { 2, 2 } },
      ["needs a seed"] = { shard = "auto", shuffle = true, seed = "none" },
      ["resume must be a value from"] = { resume = { epoch = 1 } },
    } do
      local problem = error_of(new_loader, options)
      assert.matches(expected, problem, 1, true)
      assert.matches("^%S*spec.loader.helpers.lua:", problem)
    end
  end)

  it("raises for an old iterator, and after close", function()
    local loader = new_loader()
    local old, new = loader:epoch(), loader:epoch()
    assert.matches("epoch 1 was ended by a later call", error_of(old))
    assert.matches("epoch is out of range", error_of(loader.epoch, loader, -1))
    assert.matches("with a colon", error_of(loader.epoch))
    assert.equal(3, #drain(new))
    assert.is_nil(new())
    local unfinished = loader:epoch()
    assert.equal("shstore loader (2 workers, closed)", tostring(loader:close()))
    assert.matches("the loader is closed", error_of(unfinished))
    assert.matches("the loader is closed", error_of(loader.epoch, loader))
  end)

  it("raises, even when skipping, if a sample assigns to out", function()
    local loader = new_loader {
      on_error = "skip",
      fields = { label = "int64" },
      sample = function(index, out)
        out.label = index
      end,
    }
    assert.matches("write out.label[1] = value", error_of(loader:epoch()), 1, true)
  end)

  it("raises if batch returns nil, which would end the loop", function()
    assert.matches("batch returned nil", error_of(new_loader({ batch = function() end }):epoch()))
  end)

  it("raises the error of init", function()
    local function init()
      error "no data"
    end
    assert.matches("init failed: .*no data", error_of(new_loader, { init = init }))
  end)
end)
