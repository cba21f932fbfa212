local data = require "shstore.data"
local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local TYPES = require("spec.files.helpers").TYPES

local function storages_of(types)
  local storages = { ["vidé/0"] = shstore.new("float32", { 0, 3 }) }
  for _, name in ipairs(types) do
    storages[name] = shstore.from(name, { { 1, 2, 3 }, { 4, 5, 127 } })
  end
  return storages
end

local function assert_loads(path, expected, options)
  local storages, left_out = assert(data.load(path, options))
  assert.same(helpers.describe(expected), helpers.describe(storages))
  return left_out
end

describe("with real", function()
  it("NumPy, .npz files go both ways", function()
    local directory, storages = support.tmpdir(), storages_of(TYPES)
    assert(data.save(directory .. "/ours.npz", storages))
    helpers.python(
      directory,
      [=[
import sys, zipfile, numpy as np
assert zipfile.ZipFile("ours.npz").testzip() is None
arrays = dict(np.load("ours.npz"))
assert sorted(arrays) == sorted(sys.argv[1:] + ["vidé/0"]) and arrays["vidé/0"].shape == (0, 3)
for name in sys.argv[1:]:
    assert arrays[name].dtype == name and arrays[name].tolist() == [[1, 2, 3], [4, 5, 127]]
arrays["int32"] = np.asfortranarray(arrays["int32"].astype(">i4"))
arrays |= {"mask": np.array(True), "words": np.array(["a"]), "any": np.array([{}])}
np.savez("stored.npz", **arrays)
np.savez_compressed("compressed.npz", **arrays)
np.savez("empty.npz")]=],
      unpack(TYPES)
    )
    storages.mask = shstore.from("uint8", { 1 })
    for _, name in ipairs { "/stored.npz", "/compressed.npz" } do
      local left_out = assert_loads(directory .. name, storages)
      assert.matches("strings", left_out.words)
      assert.matches("pickled", left_out.any)
    end
    assert_loads(directory .. "/empty.npz", {})
  end)

  it("safetensors, its files go both ways", function()
    local types = { "bfloat16", unpack(TYPES) }
    local directory, storages = support.tmpdir(), storages_of(types)
    assert(data.save(directory .. "/ours.safetensors", storages))
    helpers.python(
      directory,
      [=[
import sys, safetensors.numpy, torch
with safetensors.safe_open("ours.safetensors", "pt") as file:
    tensors = {name: file.get_tensor(name) for name in file.keys()}
assert sorted(tensors) == sorted(sys.argv[1:] + ["vidé/0"]) and tensors["vidé/0"].shape == (0, 3)
for name in sys.argv[1:]:
    assert tensors[name].dtype == getattr(torch, name)
    assert tensors[name].tolist() == [[1, 2, 3], [4, 5, 127]]
tensors |= {"mask": torch.tensor(True), "wave": torch.ones(3, dtype=torch.complex64)}
arrays = {name: tensor.numpy() for name, tensor in tensors.items() if name != "bfloat16"}
safetensors.numpy.save_file(arrays, "theirs.safetensors", {"format": "pt"})
torch.save(torch.ones(1), "theirs.pt")]=],
      unpack(types)
    )
    storages.mask, storages.bfloat16 = shstore.from("uint8", { 1 }), nil
    for _, mode in ipairs { false, "shared" } do
      local left_out =
        assert_loads(directory .. "/theirs.safetensors", storages, { mode = mode or nil })
      assert.matches("C64", left_out.wave)
    end
    support.assert_fails("EOPNOTSUPP", "torch.save", data.load(directory .. "/theirs.pt"))
  end)
end)
