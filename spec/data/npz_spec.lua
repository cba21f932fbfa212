local arrays = require "spec.files.helpers"
local data = require "shstore.data"
local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, describe_value, load = support.assert_fails, helpers.describe, helpers.load

local function npy(descr, shape, bytes, fortran)
  return arrays.npy(arrays.dictionary(descr, shape, fortran), bytes)
end

local PAIR = npy("<i2", "(2,)", helpers.pack("int16_t", { 1, 2 }))
-- Past the size from which a member is streamed, not buffered.
local LARGE = 17 * 2 ^ 20

--- The bytes of a zip of these files, with their folders, made by Info-ZIP at that level.
local function zip(contents, level)
  support.require_program "zip"
  local names = {}
  for name in pairs(contents) do
    names[#names + 1] = name
  end
  local path = support.tmpdir() .. "/made.zip"
  helpers.shell(helpers.tree(names, contents), 'zip -qr "$1" "$2" .', level or "-1", path)
  return support.read_file(path)
end

describe("a .npz file", function()
  for form, level in pairs { stored = "-0", compressed = "-1" } do
    it("gives its arrays and what was left out, when " .. form, function()
      local storages, left_out = load(zip({
        ["a.npy"] = PAIR,
        [".hidden.npy"] = PAIR,
        ["v1.0/crème brûlée.npy"] = npy(">i2", "(2, 2)", "\0\1\0\2\0\3\0\4", true),
        ["words.npy"] = npy("<U1", "(1,)", "a\0\0\0"),
        ["notes.txt"] = "text",
        ["._a.npy"] = "litter",
        [".DS_Store"] = "litter",
        ["Thumbs.db"] = "litter",
        ["__MACOSX/a.npy"] = "litter",
        [".ipynb_checkpoints/a-checkpoint.npy"] = PAIR,
      }, level))
      assert.same({
        a = "int16 2: 1 2",
        [".hidden"] = "int16 2: 1 2",
        ["v1.0/crème brûlée"] = "int16 2x2: 1 3 2 4",
      }, describe_value(storages))
      assert.same({
        words = "dtype '<U1' is not supported: it holds Unicode strings",
        ["notes.txt"] = "it is not a .npy file",
      }, left_out)
    end)

    it("is refused wherever it is cut, when " .. form, function()
      helpers.assert_cuts_fail(zip({ ["a.npy"] = PAIR, ["b.npy"] = PAIR }, level), 7)
    end)

    it("is refused if its data is damaged, when " .. form, function()
      local bytes = zip({ ["a.npy"] = npy("|u1", "(9000,)", helpers.noise(9000)) }, level)
      assert_fails("EBADMSG", "file: a.npy: damaged", load(helpers.patch(bytes, 4000, "spoilt")))
    end)
  end

  it("streams a large member, checks it to its end, and goes on after one left out", function()
    local bytes = helpers.noise(2 ^ 16):rep(LARGE / 2 ^ 16)
    local file = zip({
      ["large.npy"] = npy("|u1", ("(%d,)"):format(LARGE), bytes),
      ["pickled.npy"] = npy("|O", "(1,)", bytes),
      ["small.npy"] = PAIR,
    }, "-0")
    local storages, left_out = load(file)
    assert(storages.large:bytes() == bytes)
    assert.equal("int16 2: 1 2", describe_value(storages.small))
    assert.matches("pickled", left_out.pickled)
    for _, position in ipairs { LARGE - 99, 2 * LARGE - 99 } do
      assert_fails("EBADMSG", "damaged: .*CRC", load(helpers.patch(file, position, "spoilt")))
    end
  end)

  it("is refused, with nothing allocated, if a member promises more than it holds", function()
    local path = helpers.file_of(zip { ["a.npy"] = npy("<f8", "(300000,)", "short") })
    assert.matches("^EBADMSG.*a.npy: truncated.*promises", helpers.load_without_memory(path))
  end)

  it("is refused as soon as a member outgrows the size that the zip gives it", function()
    local bytes = zip { ["a.npy"] = PAIR .. ("\0"):rep(2 ^ 20 - #PAIR) }
    local lying, sizes = bytes:gsub("%z%z\16%z\5%z", "\0\1\0\0\5\0")
    assert.equal(2, sizes)
    assert_fails("EBADMSG", "a.npy: damaged: it is longer than its header says", load(lying))
  end)

  it("is loaded under a limit on the size of files", function()
    local path = helpers.file_of(zip { ["words.npy"] = npy("<U9", "(999,)", ("x"):rep(36 * 999)) })
    local child = support.fork(function()
      assert.matches("strings", select(2, data.load(path)).words)
    end, { limits = { fsize = 1000 } })
    child:get()
  end)

  it("loses no member silently, whichever byte of its directory is damaged", function()
    local bytes, path = zip { ["a.npy"] = PAIR, ["b.npy"] = PAIR }, support.tmpdir() .. "/a.npz"
    for position = bytes:find "PK\1\2", #bytes do
      for _, new in ipairs { "\0", "\65", "\255" } do
        local storages, left_out =
          data.load(support.write_file(path, helpers.patch(bytes, position, new)))
        assert(left_out or storages.a[2] == 2 and storages.b[2] == 2)
      end
    end
  end)

  it("names a zip that is something else", function()
    assert_fails("EBADMSG", "no .npy file in it", load(zip { ["cat/1.jpg"] = "" }))
    assert_fails("EOPNOTSUPP", "torch.save", load(zip { ["model/data.pkl"] = "" }))
    assert_fails("EBADMSG", "a.npy: not a .npy file", load(zip { ["a.npy"] = "some text" }))
    assert_fails("EBADMSG", "a.npy: end of file", load(zip { ["a.npy"] = "" }))
    assert.matches("encrypted", select(2, load(zip({ ["a.npy"] = PAIR }, "-Psecret"))).a)
    local twice = zip({ ["a.npy"] = PAIR, ["b.npy"] = PAIR }):gsub("b%.npy", "a.npy")
    assert_fails("EBADMSG", "a.npy twice", load(twice))
  end)

  it("raises when memory runs out in mid-member, and leaves no thread", function()
    local path = support.tmpdir() .. "/large.npz"
    assert(data.save(path, { large = shstore.new("uint8", LARGE):fill(7) }))
    assert.equal(7, data.load(path).large[LARGE])
    local outcome = support.start(
      [[print(pcall(require("shstore.data").load, arg[1]))
        print(io.open("/proc/self/status"):read("*a"):match "Threads:%s*%d+")]],
      { args = { path }, env = { SHSTORE_HEAP_LIMIT = 2 ^ 20 } }
    )
    assert.matches("^false.*SHSTORE_HEAP_LIMIT.*Threads:%s*1\n$", outcome:get())
  end)
end)
