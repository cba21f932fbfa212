local data = require "shstore.data"
local formats = require "spec.data.formats"
local helpers = require "spec.data.helpers"
local interruptions = require "spec.support.interruptions"
local shstore = require "shstore"
local support = require "spec.support"

local PAIR = { a = "int8 2: 1 2" }

describe("an error at any moment", function()
  it("loses no item of a shard", function()
    local directory = helpers.tree { "a.txt", "b.txt" }
    helpers.shell(directory, "tar -cf shard a.txt b.txt")
    interruptions.each_error(function(strike)
      local next_item = data.tar(directory .. "/shard")
      local ok, item = strike(next_item)
      assert((ok and item or next_item()).txt == "a.txt")
      assert(next_item().txt == "b.txt" and next_item() == nil)
    end)
  end)

  it("of data.save leaves the old file or the new, and of data.load, nothing", function()
    local directory = support.tmpdir()
    local path, storages = directory .. "/a.npz", { a = shstore.from("int8", { 1, 2 }) }
    interruptions.each_error(function(strike)
      os.remove(path)
      local ok = strike(data.save, path, storages)
      local files = #support.list_directory(directory)
      assert(files == 1 or files == 0 and not ok)
      assert.same(PAIR, files == 1 and helpers.describe(data.load(path)) or PAIR)
    end)
    interruptions.each_error(function(strike)
      local ok, loaded = strike(data.load, path)
      assert.same(PAIR, ok and helpers.describe(loaded) or PAIR)
    end)
  end)

  it("of parsing JSON is not taken for damage", function()
    local path = helpers.file_of(formats.safetensors("{}", ""))
    interruptions.each_error(function(strike)
      local ok, loaded = strike(data.load, path)
      assert(not ok or next(loaded) == nil)
    end)
  end)
end)
