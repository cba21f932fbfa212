local data = require "shstore.data"
local formats = require "spec.data.formats"
local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, load = support.assert_fails, helpers.load

local IDX = formats.idx(0x08, "uint8_t", { 2 }, { 1, 2 })

describe("data.load", function()
  it("reads and maps a .npy file too", function()
    local path = support.tmpdir() .. "/a"
    assert(shstore.from("int8", { 1, 2 }):save(path))
    data.load(path, { mode = "shared" })[1] = 5
    assert.equal("int8 2: 5 2", helpers.describe(data.load(path)))
    helpers.assert_cuts_fail(support.read_file(path), 9)
  end)

  it("reads what it cannot map, unless writes are to reach the file", function()
    assert.equal("uint8 2: 1 2", helpers.describe(load(IDX, { mode = "read" })))
    assert_fails("EOPNOTSUPP", "can be mapped", load(IDX, { mode = "shared" }))
  end)

  it("says what another file is, and what reads it", function()
    local directory = helpers.tree({ "a.jpg", "a.png", "a.pkl", "lfs", "a.csv" }, {
      ["a.jpg"] = "\255\216\255\224\0\16JFIF",
      ["a.png"] = "\137PNG\r\n\26\n",
      ["a.pkl"] = "\128\4\149",
      lfs = "version https://git-lfs.github.com/spec/v1\n",
    })
    helpers.shell(directory, "tar -cf a.tar a.jpg; gzip -k a.tar a.csv; mkfifo fifo; : >empty")
    for name, outcome in pairs {
      ["a.jpg"] = { "EBADMSG", "JPEG.*image.load" },
      ["a.png"] = { "EBADMSG", "PNG.*image.load" },
      ["a.tar"] = { "EBADMSG", "data.tar" },
      ["a.tar.gz"] = { "EBADMSG", "data.tar" },
      ["a.pkl"] = { "EBADMSG", "pickle" },
      ["a.csv"] = { "EBADMSG", "not a .npz" },
      ["a.csv.gz"] = { "EOPNOTSUPP", "decompress it" },
      lfs = { "EBADMSG", "git lfs pull" },
      empty = { "EBADMSG", "empty" },
      fifo = { "ENODEV", "not a regular file" },
      none = { "ENOENT", "No such file" },
      ["."] = { "EISDIR", "data.folder" },
    } do
      assert_fails(outcome[1], name .. ": .*" .. outcome[2], data.load(directory .. "/" .. name))
    end
  end)

  it("raises on misuse, at the caller's line", function()
    assert.matches("^[^:]*spec[^:]*:%d+: path must be a string", support.error_of(data.load, 3))
    assert.matches("mode must be", support.error_of(data.load, "a", { mode = "write" }))
    assert.matches("unknown option", support.error_of(data.load, "a", { mapped = true }))
  end)
end)

describe("in a scope,", function()
  it("what data.load and data.folder give is released unless it is returned", function()
    local path, root = helpers.file_of(formats.safetensors_sample()), helpers.tree { "a/1.jpg" }
    local dropped
    local kept, set = shstore.scope(function()
      local storages = assert(data.load(path))
      dropped = storages.b
      return storages.w, assert(data.folder(root))
    end)
    assert.same({ 6, 1, root .. "/a/1.jpg" }, { kept[6], set.labels[1], set.paths[1] })
    assert.matches("scope", support.error_of(dropped.totable, dropped))
  end)

  it("samplers and shards that were made there go on working after it", function()
    local directory = helpers.tree { "a.txt", "b.txt" }
    helpers.shell(directory, "tar -cf shard a.txt b.txt")
    local buckets, weighted, next_item
    shstore.scope(function()
      local numbers = shstore.from("int32", { 0, 3 })
      buckets, weighted = data.buckets(numbers, { max_tokens = 3 }), data.weighted(numbers)
      next_item = data.tar(directory .. "/shard")
      next_item()
    end)
    assert.equal(2, #buckets(1))
    assert.same({ 2, 2 }, weighted(1):totable())
    assert.equal("b.txt", next_item().txt)
  end)
end)
