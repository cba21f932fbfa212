local image = require "shstore.image"
local json = require "dkjson"
local pictures = require "spec.image.pictures"
local shstore = require "shstore"
local support = require "spec.support"

local PYTHON = os.getenv "SHSTORE_PYTHON"

local function ask_python(directory)
  if not PYTHON then
    pending "SHSTORE_PYTHON does not name a Python with Pillow and torchvision"
  end
  for name, channels in pairs { grey = 1, colour = 3, alpha = 4 } do
    local pixels = pictures.noise(23, 17, channels)
    assert(image.save(("%s/%s.png"):format(directory, name), pixels))
    assert(pixels:save(("%s/%s.npy"):format(directory, name)))
  end
  support.allow_seconds(300)
  local command = { PYTHON, support.root .. "/spec/image/pillow_peer.py", directory }
  return assert(json.decode(support.start(command):get(280)))
end

local function assert_within(tolerance, cases, ours)
  assert.is_true(#cases > 0)
  for _, case in ipairs(cases) do
    local expected = assert(shstore.load(case.expected))
    local distance = pictures.distance(expected, ours(case, expected))
    assert.near(0, distance, tolerance, json.encode(case))
  end
end

local function loaded(case)
  return assert(image.load(case.path, case.options))
end

local function transformed(case, expected)
  return image.transform(case.options):load(case.path, expected:new(expected:shape()))
end

-- The share of boxes whose left, top, width or height is at most each value.
local function share_at_most(boxes, field, value)
  local count = 0
  for _, box in ipairs(boxes) do
    count = count + (box[field] <= value and 1 or 0)
  end
  return count / #boxes
end

local function assert_same_distribution(theirs)
  local ours = {}
  math.randomseed(1)
  for i = 1, #theirs do
    ours[i] = pictures.box_taken(40, 24, {})
  end
  for field = 1, 4 do
    for value = 0, 40 do
      assert.near(share_at_most(theirs, field, value), share_at_most(ours, field, value), 0.045)
    end
  end
end

describe("Pillow and torchvision", function()
  -- One spec, since starting Python takes longer than all the rest.
  it("agree with us on decoding, saving, resizing, normalising and random crops", function()
    local theirs = ask_python(support.tmpdir())
    assert.same({ grey = true, colour = true, alpha = true }, theirs.saved)
    assert_within(0, theirs.decoding, loaded)
    assert_within(2, theirs.resizing, transformed)
    assert_within(1e-6, theirs.normalising, transformed)
    assert_same_distribution(theirs.random_boxes)
  end)
end)
