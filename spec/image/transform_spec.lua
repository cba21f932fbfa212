local image = require "shstore.image"
local pictures = require "spec.image.pictures"
local shstore = require "shstore"
local support = require "spec.support"

local distance, paint, sampler = pictures.distance, pictures.paint, pictures.sampler

-- Runs a transform that gives bytes in the layout of decoded pixels.
local function run(method, source, options)
  local size = options.size or { options.crop[4], options.crop[3] }
  size = type(size) == "number" and { size, size } or size
  options.layout = "hwc"
  local t = image.transform(options)
  return t[method](t, source, shstore.new("uint8", { size[1], size[2], options.channels or 3 }))
end

local function cropped(pixels, left, top, width, height)
  local at = sampler(pixels)
  return paint(width, height, pixels:size(3), function(x, y, channel)
    return at(left + x, top + y, channel)
  end)
end

-- The triangle filter, written plainly and with no rounding.
local function filtered(index, from, to, value_at)
  local radius, sum, total = math.max(from / to, 1), 0, 0
  local center = (index + 0.5) * from / to
  for i = math.max(0, math.floor(center - radius)), math.min(from - 1, center + radius) do
    local weight = math.max(0, 1 - math.abs(i + 0.5 - center) / radius)
    sum, total = sum + weight * value_at(i), total + weight
  end
  return sum / total
end

local function resized(pixels, height, width)
  local at = sampler(pixels)
  return paint(width, height, pixels:size(3), function(x, y, channel)
    return 0.5
      + filtered(x, pixels:size(2), width, function(column)
        return filtered(y, pixels:size(1), height, function(row)
          return at(column, row, channel)
        end)
      end)
  end)
end

describe("resizing", function()
  it("is a triangle filter, for any sizes and channels", function()
    math.randomseed(1)
    for turn = 1, 60 do
      local channels = ({ 1, 3, 4 })[turn % 3 + 1]
      local pixels = pictures.noise(math.random(40), math.random(40), channels)
      local size = { math.random(turn % 2 == 0 and 4 or 30), math.random(30) }
      local result = run("apply", pixels, { size = size, channels = channels })
      assert.near(0, distance(resized(pixels, unpack(size)), result), 1)
    end
  end)

  it("keeps its precision when it shrinks a thousandfold", function()
    for _, pixels in ipairs { pictures.noise(3000, 2), pictures.noise(2, 3000) } do
      assert.near(0, distance(resized(pixels, 2, 2), run("apply", pixels, { size = 2 })), 1)
    end
    local white = shstore.new("uint8", { 3, 50000 }):fill(255)
    assert.same({ 255, 255, 255 }, run("apply", white, { size = 1 }):totable())
  end)

  it("gives the same bits with the portable kernels as with the best", function()
    local SCRIPT = [[
      local image, shstore = require "shstore.image", require "shstore"
      local pictures = require "spec.image.pictures"
      print(require("shstore.image.native").kernels)
      for turn = 1, 300 do
        local channels, size = ({ 1, 3, 4 })[turn % 3 + 1], { math.random(9), math.random(70) }
        local pixels = pictures.noise(math.random(99), math.random(30), channels)
        local t = image.transform {
          size = size, crop = "random", flip = true, channels = channels,
          mean = { unpack({ 0.485, 0.456, 0.406, math.random() }, 5 - channels) },
          std = { unpack({ 0.229, 0.224, 0.225, math.random() + 0.1 }, 5 - channels) },
        }
        io.write(t:apply(pixels, shstore.new("float32", { channels, unpack(size) })):bytes())
      end
    ]]
    local function results(kernels)
      return support.start(SCRIPT, { env = { SHSTORE_KERNELS = kernels } }):get():match "(.-)\n(.+)"
    end
    local best, fast = results(false)
    local name, portable = results "portable"
    assert.equal("portable", name)
    if not support.read_file("/proc/cpuinfo"):find " avx2 " then
      pending "this CPU has no other kernels"
    end
    assert.equal("avx2", best)
    assert.is_true(fast == portable)
  end)
end)

describe("a crop", function()
  local NOISE = pictures.noise(101, 83)
  local FILES = {
    PNG = pictures.png_of(NOISE),
    ["interlaced PNG"] = pictures.png_of(NOISE, { interlaced = true }),
    ["grey JPEG"] = pictures.jpeg(pictures.noise(101, 83, 1)),
    ["JPEG in inks"] = pictures.jpeg(pictures.noise(101, 83, 4), { ycck = 1 }),
    ["progressive JPEG"] = pictures.jpeg(NOISE, { progressive = 1 }),
    ["arithmetic JPEG"] = pictures.jpeg(NOISE, { arithmetic = 1 }),
    ["JPEG with restart markers"] = pictures.jpeg(NOISE, { restart_blocks = 3 }),
  }
  local SAMPLINGS = { { 1, 1 }, { 2, 1 }, { 1, 2 }, { 2, 2 }, { 4, 1 }, { 3, 2 }, { 2, 4 } }
  for _, sampling in ipairs(SAMPLINGS) do
    FILES[("JPEG sampled %dx%d"):format(unpack(sampling))] =
      pictures.jpeg(NOISE, { across = sampling[1], down = sampling[2] })
  end
  for orientation = 2, 8 do
    FILES["JPEG with orientation " .. orientation] =
      pictures.turned(pictures.jpeg(NOISE), orientation)
  end

  for name, file in pairs(FILES) do
    it(("of a %s has exactly the pixels that it has in the whole"):format(name), function()
      math.randomseed(2)
      for turn = 1, 150 do
        local channels = ({ 1, 3, 4 })[turn % 3 + 1]
        local whole = assert(image.decode(file, { channels = channels }))
        local left, top = math.random(0, whole:size(2) - 1), math.random(0, whole:size(1) - 1)
        local most = turn % 5 == 0 and 99 or 6
        local width = math.random(math.min(most, whole:size(2) - left))
        local box = { left, top, width, math.random(math.min(most, whole:size(1) - top)) }
        local part = run("decode", file, { crop = box, channels = channels })
        assert.equal(0, distance(cropped(whole, unpack(box)), part), table.concat(box, " "))
      end
    end)
  end

  it("is resized with nothing from outside it", function()
    local part = run("apply", NOISE, { crop = { 7, 9, 50, 31 }, size = { 40, 13 } })
    assert.near(0, distance(resized(cropped(NOISE, 7, 9, 50, 31), 40, 13), part), 1)
  end)

  it("of the centre is taken after the shorter side is resized", function()
    local whole = run("apply", NOISE, { size = { 32, 38 } })
    local function centre(options)
      options.crop = "center"
      return run("apply", NOISE, options)
    end
    assert.equal(0, distance(cropped(whole, 3, 0, 32, 32), centre { size = 32 }))
    assert.equal(0, distance(cropped(whole, 6, 2, 27, 27), centre { size = 27, resize = 32 }))
    assert.equal(
      0,
      distance(cropped(whole, 1, 6, 36, 20), centre { size = { 20, 36 }, resize = 32 })
    )
    local message = support.error_of(centre, { size = { 36, 20 }, resize = 32 })
    assert.matches("resized to 38x32, too small for a 20x36 centre", message)
  end)

  it("is of the upright picture, whatever its kind", function()
    for orientation = 2, 8 do
      local file = FILES["JPEG with orientation " .. orientation]
      for _, crop in ipairs { "center", "random" } do
        local options = { size = { 20, 27 }, crop = crop, flip = orientation % 2 }
        math.randomseed(orientation)
        local expected = run("apply", assert(image.decode(file)), options)
        math.randomseed(orientation)
        assert.near(0, distance(expected, run("decode", file, options)), 1)
      end
    end
    local stored = run("decode", FILES["JPEG with orientation 6"], { size = 9, orient = false })
    assert.equal(0, distance(run("decode", FILES["JPEG sampled 2x2"], { size = 9 }), stored))
  end)
end)

describe("a random crop", function()
  local function boxes(width, height, options, count)
    local list = {}
    for i = 1, count do
      list[i] = pictures.box_taken(width, height, options)
    end
    return list
  end

  it("has an area and a ratio within their bounds, and reaches every edge", function()
    local edges = {}
    for _, box in ipairs(boxes(60, 50, { area = { 0.2, 0.4 }, ratio = { 1, 2 } }, 300)) do
      local left, top, width, height = unpack(box)
      assert.near(0.3, width * height / 3000, 0.115)
      assert.near(1.5, width / height, 0.6)
      edges.left, edges.right = edges.left or left == 0, edges.right or left + width == 60
      edges.top, edges.bottom = edges.top or top == 0, edges.bottom or top + height == 50
    end
    assert.same({ left = true, right = true, top = true, bottom = true }, edges)
  end)

  it("is the largest central one with an allowed ratio if none fits", function()
    assert.same({ 24, 0, 12, 9 }, pictures.box_taken(60, 9, { area = { 0.9, 1 } }))
    assert.same({ 0, 24, 9, 12 }, pictures.box_taken(9, 60, { area = { 0.9, 1 } }))
    assert.same({ 0, 0, 1, 1 }, pictures.box_taken(1, 1, { ratio = { 50, 60 } }))
  end)

  it("is repeated by seeding math.random, and draws from nothing else", function()
    math.randomseed(5)
    local first = boxes(60, 50, {}, 5)
    assert.not_same(first, boxes(60, 50, {}, 5))
    math.randomseed(5)
    assert.same(first, boxes(60, 50, {}, 5))
  end)
end)

describe("a transform", function()
  local PIXELS = { { { 0, 51, 255 }, { 102, 153, 204 } } }

  local function apply(type, shape, options)
    options.size = { 1, 2 }
    local out = shstore.new(type, shape)
    assert.is_true(
      rawequal(out, image.transform(options):apply(shstore.from("uint8", PIXELS), out))
    )
    return out:totable()
  end

  it("writes channels apart, or together", function()
    assert.same({ 0, 102, 51, 153, 255, 204 }, apply("uint8", { 3, 1, 2 }, {}))
    assert.same({ 0, 51, 255, 102, 153, 204 }, apply("uint8", { 1, 2, 3 }, { layout = "hwc" }))
  end)

  it("gives pixels the channels asked for", function()
    assert.same({ 59, 144 }, apply("uint8", { 1, 1, 2 }, { channels = 1 }))
    assert.same({ 59, 144 }, apply("uint8", { 1, 2 }, { channels = 1 }))
    assert.same(
      { 0, 102, 51, 153, 255, 204, 255, 255 },
      apply("uint8", { 4, 1, 2 }, { channels = 4 })
    )
  end)

  for _, type in ipairs { "float32", "float16", "bfloat16" } do
    it("gives the nearest " .. type .. " to the normalised value", function()
      local function nearest(values)
        return shstore.from(type, values):totable()
      end
      assert.same(nearest { 0, 0.4, 0.2, 0.6, 1, 0.8 }, apply(type, { 3, 1, 2 }, {}))
      assert.same(
        nearest { -1, -0.2, -0.6, 0.2, 1, 0.6 },
        apply(type, { 3, 1, 2 }, { mean = 0.5, std = 0.5 })
      )
      assert.same(
        nearest { -0.2, -0.4, 7, 0.6, 1.2, 5 },
        apply(
          type,
          { 1, 2, 3 },
          { mean = { 0.1, 0.3, 0.3 }, std = { 0.5, 0.25, 0.1 }, layout = "hwc" }
        )
      )
    end)
  end

  it("gives the same floats in either layout, from a turned picture too", function()
    for _, orientation in ipairs { 1, 6 } do
      local file = pictures.turned(pictures.jpeg(pictures.noise(30, 20)), orientation)
      local options = { size = { 1, 7 }, mean = { 0.1, 0.2, 0.3 }, std = { 0.7, 0.3, 0.9 } }
      local apart = image.transform(options):decode(file, shstore.new("float32", { 3, 1, 7 }))
      options.layout = "hwc"
      local together = image.transform(options):decode(file, shstore.new("float32", { 1, 7, 3 }))
      for i = 0, 20 do
        assert.equal(apart[i % 3 * 7 + math.floor(i / 3) + 1], together[i + 1])
      end
    end
  end)

  it("flips as often as it is told", function()
    math.randomseed(3)
    for flip, share in pairs { [false] = 0, [0] = 0, [0.2] = 0.2, [true] = 0.5, [1] = 1 } do
      local count = 0
      for _ = 1, 400 do
        count = count + apply("uint8", { 3, 1, 2 }, { flip = flip })[1] / 102
      end
      assert.near(share, count / 400, share % 1 > 0 and 0.08 or 0)
    end
    assert.same({ 102, 0, 153, 51, 204, 255 }, apply("uint8", { 3, 1, 2 }, { flip = 1 }))
  end)

  it("leaves math.random alone if it has nothing to draw", function()
    math.randomseed(4)
    local next_draw = math.random()
    math.randomseed(4)
    apply("uint8", { 3, 1, 2 }, { crop = false, flip = false })
    assert.equal(next_draw, math.random())
  end)

  it("writes only its row, and may write over its source", function()
    local batch = shstore.new("uint8", { 3, 1, 2, 3 }):fill(9)
    batch:row(2):copy(shstore.from("uint8", PIXELS))
    image.transform({ size = { 1, 2 }, flip = 1, layout = "hwc" }):apply(batch:row(2), batch:row(2))
    assert.equal(("\9"):rep(6) .. "\102\153\204\0\51\255" .. ("\9"):rep(6), batch:bytes())
  end)

  it("with `quick` is nearly the same, and exactly so unless it shrinks by half", function()
    local waves = pictures.jpeg(pictures.waves(333, 251))
    for orientation = 1, 8 do
      local file = pictures.turned(waves, orientation)
      for side, shrinks in pairs { [20] = true, [40] = true, [100] = true, [101] = false } do
        local options = { size = side, crop = { 13, 7, 231, 201 } }
        local exact = run("decode", file, options)
        options.quick = true
        local apart = distance(exact, run("decode", file, options))
        assert.equal(shrinks, apart > 0)
        assert.near(0, apart, 12)
      end
    end
  end)
end)
