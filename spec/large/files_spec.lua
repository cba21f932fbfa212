local data = require "shstore.data"
local helpers = require "spec.data.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local COUNT = 2 ^ 32 + 5

-- The small array lies after the large one, so its offset is past 4 GiB too.
local PYTHON_ARRAYS = [[
import sys, numpy as np
def check(arrays):
    big = arrays["big"]
    assert big.shape == (2**32 + 5,) and (big[4], big[-2], big[-1]) == (5, 0, 42)
    assert arrays["small"].tolist() == [1, 2]
def make():
    big = np.zeros(2**32 + 5, np.uint8)
    big[4], big[-1] = 5, 42
    return {"big": big, "small": np.array([1, 2], np.uint8)}
]]

local function save(path)
  support.allow_seconds(900)
  local big = shstore.new("uint8", COUNT)
  big[5], big[COUNT] = 5, 42
  assert(data.save(path, { big = big, small = shstore.from("uint8", { 1, 2 }) }))
  big:release()
end

local function assert_loads(path, options)
  support.allow_seconds(900)
  local storages = assert(data.load(path, options))
  local big = storages.big
  assert.same({ COUNT, 5, 0, 42 }, { #big, big[5], big[COUNT - 1], big[COUNT] })
  assert.same({ 1, 2 }, storages.small:totable())
  big:release()
end

describe("past 4 GiB,", function()
  it("a .npz is saved, and is loaded here and by NumPy", function()
    local directory = support.tmpdir()
    save(directory .. "/a.npz")
    assert_loads(directory .. "/a.npz")
    helpers.python(directory, PYTHON_ARRAYS .. "check(np.load('a.npz'))")
  end)

  for _, call in ipairs { "savez", "savez_compressed" } do
    it("what NumPy's " .. call .. " writes is loaded", function()
      local directory = support.tmpdir()
      helpers.python(directory, PYTHON_ARRAYS .. ("np.%s('a.npz', **make())"):format(call))
      assert_loads(directory .. "/a.npz")
    end)
  end

  it("a safetensors file is saved, and is loaded and mapped here and by safetensors", function()
    local directory = support.tmpdir()
    save(directory .. "/a.safetensors")
    assert_loads(directory .. "/a.safetensors")
    assert_loads(directory .. "/a.safetensors", { mode = "read" })
    local check = "import safetensors.numpy\ncheck(safetensors.numpy.load_file('a.safetensors'))"
    helpers.python(directory, PYTHON_ARRAYS .. check)
  end)
end)
