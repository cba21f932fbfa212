local helpers = require "spec.files.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local PRELUDE = [[
import sys, numpy as np
types = sys.argv[1:]
def noise(name, shape):
    count = int(np.prod(shape)) * np.dtype(name).itemsize
    return np.frombuffer(np.random.default_rng(1).bytes(count), name).reshape(shape)
]]

local python = "/usr/bin/python3"

--- Runs Python in `directory`, with the names of the types in `types`.
local function run_numpy(directory, source)
  local command = { python, "-c", PRELUDE .. source, unpack(helpers.TYPES) }
  local outcome = support.run(command, { cwd = directory, env = { LD_PRELOAD = false } })
  if outcome.status == 127 or outcome.stderr:find "No module named 'numpy'" then
    pending "NumPy is not installed"
  end
  assert(outcome.ok, outcome.stderr)
  return outcome.stdout
end

describe("with real NumPy,", function()
  it("load reads every type, byte order, memory order and version", function()
    local directory = support.tmpdir()
    local listing = run_numpy(
      directory,
      [[
shapes = [(), (0, 4), (768,), (33, 70), (5, 1, 7), (3, 4, 5, 2), (2, 3, 2, 1, 2, 3, 2, 2)]
for name in types + ["bool"]:
    for n, shape in enumerate(shapes):
        a = noise("uint8", shape) > 99 if name == "bool" else noise(name, shape)
        a.tofile(f"{name}-{n}.bin")
        for k, b in enumerate([a, a.byteswap().view(a.dtype.newbyteorder())]):
            for order in "CF":
                with open(f"{name}-{n}.{k}{order}", "wb") as file:
                    np.lib.format.write_array(file, np.array(b, order=order), (1 + (n + k) % 3, 0))
        print(name, n, *(shape or [1]))]]
    )
    local seen = 0
    for name, number, shape in listing:gmatch "(%w+) (%d+) ([%d ]+)\n" do
      local stem = ("%s/%s-%s."):format(directory, name, number)
      for _, form in ipairs { "0C", "0F", "1C", "1F", "mapped" } do
        local mode = form == "mapped" and "read" or nil
        local storage = assert(shstore.load(stem .. (mode and "0C" or form), { mode = mode }))
        assert.equal(name == "bool" and "uint8" or name, storage:type())
        assert.equal(shape, table.concat(storage:shape(), " "))
        assert(storage:bytes() == support.read_file(stem .. "bin"), stem .. form)
      end
      seen = seen + 1
    end
    assert.equal(12 * 7, seen)
  end)

  it("load converts a large array that comes through a pipe", function()
    local directory = support.tmpdir()
    run_numpy(
      directory,
      [[
a = noise("int32", (211, 157, 173))
a.tofile("bin")
np.save("a.npy", np.asfortranarray(a.astype(">i4")))]]
    )
    local pipe = assert(io.popen("cat " .. directory .. "/a.npy"))
    local storage = assert(shstore.load(pipe))
    pipe:close()
    assert(storage:bytes() == support.read_file(directory .. "/bin"))
  end)

  it("what save writes is read, and mapped, with the same type, shape and values", function()
    local directory = support.tmpdir()
    for _, name in ipairs(helpers.TYPES) do
      local storage = shstore.from(name, { { 1, 2, 3 }, { 4, 5, 127 } })
      assert(storage:save(directory .. "/" .. name))
      local file = assert(io.open(directory .. "/" .. name .. ".several", "wb"))
      assert(storage:row(2):save(file))
      assert(shstore.new(name, { 0, 4 }):save(file))
      assert(storage:reshape({ 1, 1, 2, 1, 1, 3, 1, 1 }):save(file))
      file:close()
    end
    run_numpy(
      directory,
      [=[
for name in types:
    for a in np.load(name), np.load(name, mmap_mode="r"):
        assert a.dtype == np.dtype(name) and a.tolist() == [[1, 2, 3], [4, 5, 127]], a
    with open(name + ".several", "rb") as file:
        assert np.load(file).tolist() == [4, 5, 127]
        assert np.load(file).shape == (0, 4)
        assert np.load(file).shape == (1, 1, 2, 1, 1, 3, 1, 1)]=]
    )
  end)

  it("load names what it cannot read", function()
    local directory = support.tmpdir()
    run_numpy(
      directory,
      [[
import pickle
np.save("object", np.array([{}, 1], object))
np.save("complex", np.ones(2, complex))
np.save("Unicode", np.array(["a"]))
np.save("string", np.array([b"a"]))
np.save("datetime", np.array(["2020"], "datetime64[Y]"))
np.save("timedelta", np.array([1], "timedelta64[s]"))
np.save("structured", np.zeros(2, [("x", "f4"), ("y", "i2")]))
np.save("void", np.zeros(2, "V2"))
np.save("dimensions", np.zeros([1] * 9))
np.savez("npz", a=np.ones(2))
np.savez_compressed("archive", a=np.ones(2))
pickle.dump(np.ones(2), open("pickle.pkl", "wb"))]]
    )
    local files = support.list_directory(directory)
    assert.equal(12, #files)
    for _, file in ipairs(files) do
      local cause = ": .*" .. file:match "^%a+"
      support.assert_fails("EOPNOTSUPP", cause, shstore.load(directory .. "/" .. file))
    end
  end)
end)
