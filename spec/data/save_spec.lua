local data = require "shstore.data"
local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local TYPES = require("spec.files.helpers").TYPES
local assert_fails, describe_value = support.assert_fails, helpers.describe

local function pair()
  return { pair = shstore.from("int8", { 1, 2 }) }
end

for _, extension in ipairs { ".npz", ".safetensors" } do
  describe("data.save of " .. extension, function()
    local directory, path
    before_each(function()
      directory = support.tmpdir()
      path = directory .. "/été" .. extension
    end)

    local function assert_only_old_file()
      assert.same({ "été" .. extension }, support.list_directory(directory))
      assert.same({ pair = "int8 2: 1 2" }, describe_value(assert(data.load(path))))
    end

    it("keeps every type, shape and name, in the C locale", function()
      local storages = {
        ['layer.0/crème "brûlée" 重み'] = shstore.from("int16", { { 1, 2 }, { 3, 4 } }):row(2),
        ["a.npy"] = shstore.new("float64", { 2, 0, 3 }),
        [""] = shstore.from("uint8", { 9 }, { shared = false }):readonly(),
      }
      for _, name in ipairs(TYPES) do
        storages[name] = shstore.from(name, { { 1, 2, 127 } })
      end
      assert.equal("C", os.setlocale(nil, "ctype"))
      assert.is_true(data.save(path, storages))
      for _, mode in ipairs { false, "read" } do
        local loaded, left_out = data.load(path, { mode = mode or nil })
        assert.same(describe_value(storages), describe_value(loaded))
        assert.is_nil(left_out)
      end
      assert.is_true(data.save(path, {}))
      assert.same({}, (data.load(path)))
    end)

    it("gives the same bytes each time, and leaves memory free to move", function()
      local private = shstore.from_buffer("uint8", helpers.noise(700001), { shared = false })
      assert(data.save(path, { a = private, b = private }))
      local first = support.read_file(path)
      assert(data.save(path, { b = private, a = private }))
      assert(first == support.read_file(path))
      local loaded = assert(data.load(path)).b
      assert(loaded:bytes() == private:bytes())
      assert(private:share() and loaded:share("name"))
    end)

    it("replaces what a link leads to, with its permissions, even while it is mapped", function()
      local link = directory .. "/link" .. extension:upper()
      helpers.shell(directory, 'ln -s "${1##*/}" "$2"', path, link)
      assert(data.save(link, pair()))
      helpers.shell(directory, 'chmod 640 "$1"', path)
      local old = assert(data.load(path, { mode = "read" }))
      assert(data.save(link, { renamed = old.pair }))
      assert.same({ renamed = "int8 2: 1 2" }, describe_value(data.load(path)))
      assert.equal("int8 2: 1 2", describe_value(old.pair))
      assert.equal("640\n", helpers.shell(directory, 'test -L "$2"; stat -c %a "$1"', path, link))
    end)

    it("leaves the old file, and raises no signal, when the new one does not fit", function()
      assert(data.save(path, pair()))
      local big = { [("n"):rep(200)] = shstore.new("uint8", 2 ^ 20, { shared = false }) }
      for _, fsize in ipairs { 100, 2 ^ 19 } do
        local child = support.fork(function()
          assert_fails("EFBIG", "été.*cannot write", data.save(path, big))
        end, { limits = { fsize = fsize } })
        child:get()
        assert_only_old_file()
      end
    end)

    it("reports a full disk", function()
      local child = support.fork(function()
        local _, message, code = data.save(path, { big = shstore.new("uint8", 2 ^ 20) })
        return message, code, #support.list_directory(directory)
      end, { tmpfs = { [directory] = 2 ^ 16 } })
      local message, code, files = child:get()
      assert_fails("ENOSPC", "été.*cannot write", nil, message, code)
      assert.equal(0, files)
    end)

    it("leaves the old file and nothing else when it is killed in mid-write", function()
      assert(data.save(path, pair()))
      local child = support.fork(function()
        local methods, calls = require("shstore.native.storage").methods, 0
        for _, name in ipairs { "save", "write" } do
          local write = methods[name]
          methods[name] = function(...)
            calls = calls + 1
            return calls == 1 and write(...)
              or support.kill(require("spec.support.posix").C.getpid())
          end
        end
        data.save(path, { a = shstore.new("uint8", 2 ^ 20), b = shstore.new("uint8", 1) })
      end)
      assert.is_truthy(child:wait().signal)
      assert_only_old_file()
    end)

    it("says why a path cannot be written", function()
      assert_fails(
        "ENOENT",
        "none/a.*cannot write",
        data.save(directory .. "/none/a" .. extension, {})
      )
      helpers.shell(directory, 'mkdir "$1"', path)
      assert_fails("EISDIR", "cannot write", data.save(path, {}))
    end)

    it("raises on misuse, and changes nothing", function()
      assert(data.save(path, pair()))
      local storage, released = shstore.new("int8", 1), shstore.new("int8", 1)
      released:release()
      for cause, storages in pairs {
        ["storages must be a table"] = storage,
        ["each key of storages"] = { storage },
        ['storages%["a"%] must be a storage'] = { a = { 1 } },
        ["not UTF%-8"] = { ["caf\233"] = storage },
        ["is not UTF%-8 text"] = { ["a\0b"] = storage },
        ["cannot save a storage as"] = { __metadata__ = storage, ["._a"] = storage },
        released = { a = storage, b = released },
      } do
        assert.matches(cause, support.error_of(data.save, path, storages))
      end
      assert_only_old_file()
    end)
  end)
end

describe("data.save", function()
  it("puts bfloat16 in safetensors, which .npz cannot hold", function()
    local stem, storages = support.tmpdir() .. "/a", { w = shstore.from("bfloat16", { 1.5 }) }
    assert(data.save(stem .. ".safetensors", storages))
    assert.same({ w = "bfloat16 1: 1.5" }, describe_value(data.load(stem .. ".safetensors")))
    assert_fails(
      "EOPNOTSUPP",
      "a.npz: w: cannot save bfloat16",
      data.save(stem .. ".npz", storages)
    )
    assert.is_nil(support.read_file(stem .. ".npz"))
  end)

  it("takes no other extension", function()
    assert.matches("ends in .npz or .safetensors", support.error_of(data.save, "a.t7", {}))
    assert.matches("ends in .npz or .safetensors", support.error_of(data.save, "npz", {}))
  end)
end)
