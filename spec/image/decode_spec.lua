local image = require "shstore.image"
local pictures = require "spec.image.pictures"
local shstore = require "shstore"
local support = require "spec.support"

local distance, paint = pictures.distance, pictures.paint
local WAVES = pictures.waves(75, 53)
local JPEG, PNG = pictures.jpeg(WAVES), pictures.png_of(WAVES)

local function decode(...)
  return assert(image.decode(...))
end

local function grey_of(red, green, blue)
  return math.floor((red * 19595 + green * 38470 + blue * 7471) / 65536 + 0.5)
end

-- What a picture should decode to, given a function for each pixel's red, green, blue and alpha.
local function expected(width, height, channels, rgba)
  return paint(width, height, channels, function(x, y, channel)
    return channels == 1 and grey_of(rgba(x, y)) or select(channel + 1, rgba(x, y))
  end)
end

describe("decoding", function()
  it("takes a path, a string or a storage, and gives shared bytes", function()
    local path = support.write_file(support.tmpdir() .. "/été à la mer.JPEG", PNG)
    local padded = shstore.from_buffer("uint8", "xx" .. PNG .. "yy")
    for _, pixels in ipairs { image.load(path), decode(PNG), decode(padded:slice(3, #PNG)) } do
      assert.same({ "uint8", "heap" }, { pixels:type(), pixels:sharing() })
      assert.equal(0, distance(WAVES, pixels))
    end
  end)

  it("reads a file that is too large to be read before its start is checked", function()
    local path = support.write_file(support.tmpdir() .. "/a.jpg", JPEG .. ("\0"):rep(2 ^ 24))
    assert.equal(0, distance(decode(JPEG), assert(image.load(path))))
  end)

  it("gives the size from the header alone", function()
    assert.same({ 75, 53 }, { image.size(JPEG:sub(1, 700)) })
    assert.same({ 75, 53 }, { image.size(shstore.from_buffer("uint8", PNG:sub(1, 50))) })
    local huge = pictures.png_header { width = 2e9, height = 3e6, type = 2, depth = 8 }
    assert.same({ 2e9, 3e6 }, { image.size(huge .. pictures.chunk("IDAT", "")) })
  end)
end)

describe("a PNG", function()
  local DEPTHS = {
    [0] = { 1, 2, 4, 8, 16 },
    [2] = { 8, 16 },
    [3] = { 1, 2, 4, 8 },
    [4] = { 8, 16 },
    [6] = { 8, 16 },
  }

  local function palette_colour(index)
    return index * 37 % 256, index * 91 % 256, 255 - index, index == 1 and 99 or 255
  end

  local function palette_chunks(depth)
    local colours = {}
    for index = 0, 2 ^ depth - 1 do
      colours[#colours + 1] = string.char(palette_colour(index)):sub(1, 3)
    end
    return pictures.chunk("PLTE", table.concat(colours)) .. pictures.chunk("tRNS", "\255\99")
  end

  local function check(form)
    local depth, samples = form.depth, pictures.SAMPLES[form.type]
    form.width, form.height = 13, 11
    form.chunks = pictures.chunk("gAMA", "\0\1\134\160")
      .. (form.type == 3 and palette_chunks(depth) or "")
    function form.value(x, y, sample)
      return (x * 7919 + y * 10007 + sample * 2503) % 2 ^ depth
    end
    local function rgba(x, y)
      local function level(sample)
        local value = form.value(x, y, sample)
        return depth == 16 and math.floor(value / 256) or value * 255 / (2 ^ depth - 1)
      end
      if form.type == 3 then
        return palette_colour(form.value(x, y, 0))
      end
      local step = samples > 2 and 1 or 0
      return level(0), level(step), level(2 * step), samples % 2 == 0 and level(samples - 1) or 255
    end
    for _, channels in ipairs { 1, 3, 4 } do
      local pixels = decode(pictures.png(form), { channels = channels })
      assert.equal(0, distance(expected(13, 11, channels, rgba), pixels))
    end
  end

  for type, depths in pairs(DEPTHS) do
    it(("of colour type %d has the channels asked for, at every depth"):format(type), function()
      for _, depth in ipairs(depths) do
        check { type = type, depth = depth }
        check { type = type, depth = depth, interlaced = true }
      end
    end)
  end

  it("has its one transparent colour as alpha", function()
    local grey = shstore.from("uint8", { { { 7 }, { 8 } } })
    local png = pictures.png_of(grey, { chunks = pictures.chunk("tRNS", "\0\7") })
    assert.same({ 7, 7, 7, 0, 8, 8, 8, 255 }, decode(png, { channels = 4 }):totable())
    assert.same({ 7, 8 }, decode(png, { channels = 1 }):totable())
  end)

  it("may have a bad profile, damaged text, no end, or bytes after its end", function()
    local chunks = pictures.chunk("iCCP", "x") .. pictures.chunk("tEXt", "a\0b"):gsub("b", "c", 1)
    local littered = pictures.png_of(WAVES, { chunks = chunks })
    for _, png in ipairs { littered, PNG:sub(1, -13), PNG .. "x" } do
      assert.equal(0, distance(WAVES, decode(png)))
    end
  end)
end)

describe("a JPEG", function()
  it("gives the picture that was encoded, in the channels asked for", function()
    for _, stored in ipairs { WAVES, pictures.waves(75, 53, 1) } do
      local at, step = pictures.sampler(stored), stored:size(3) == 3 and 1 or 0
      for _, channels in ipairs { 1, 3, 4 } do
        local wanted = expected(75, 53, channels, function(x, y)
          return at(x, y, 0), at(x, y, step), at(x, y, 2 * step), 255
        end)
        local jpeg = pictures.jpeg(stored, { across = 1, down = 1 })
        assert.near(0, distance(wanted, decode(jpeg, { channels = channels })), 4)
      end
    end
  end)

  it("is the same whether progressive, arithmetic or with restart markers", function()
    for _, option in ipairs { "progressive", "arithmetic", "restart_blocks" } do
      assert.equal(0, distance(decode(JPEG), decode(pictures.jpeg(WAVES, { [option] = 1 }))))
    end
  end)

  it("in inks is turned into colours", function()
    local inks = pictures.waves(75, 53, 4)
    local at = pictures.sampler(inks)
    local function rgba(x, y)
      local white = at(x, y, 3) / 255
      return at(x, y, 0) * white, at(x, y, 1) * white, at(x, y, 2) * white, 255
    end
    for ycck = 0, 1 do
      local jpeg = pictures.jpeg(inks, { ycck = ycck, across = 1, down = 1 })
      for _, channels in ipairs { 1, 3, 4 } do
        local pixels = decode(jpeg, { channels = channels })
        assert.near(0, distance(expected(75, 53, channels, rgba), pixels), 4)
      end
    end
  end)

  it("may have stray bytes between its segments, and a video after its end", function()
    local stray = JPEG:gsub("\255\219", "stray%0", 1)
    for _, jpeg in ipairs { stray, JPEG .. "\0\0\0\24ftypmp42" } do
      assert.equal(0, distance(decode(JPEG), decode(jpeg)))
    end
  end)
end)

describe("EXIF's orientation", function()
  -- Where each upright pixel is stored, in a picture whose last column and row are 74 and 52.
  -- stylua: ignore
  local STORED_AT = {
    function(x, y) return x, y end,
    function(x, y) return 74 - x, y end,
    function(x, y) return 74 - x, 52 - y end,
    function(x, y) return x, 52 - y end,
    function(x, y) return y, x end,
    function(x, y) return y, 52 - x end,
    function(x, y) return 74 - y, 52 - x end,
    function(x, y) return 74 - y, x end,
  }

  for orientation, stored_at in ipairs(STORED_AT) do
    it(("%d is applied, in either byte order"):format(orientation), function()
      local size = orientation < 5 and { 75, 53 } or { 53, 75 }
      for channels, order in pairs { [1] = "II", [3] = "MM", [4] = "II" } do
        local at = pictures.sampler(decode(JPEG, { channels = channels }))
        local upright = paint(size[1], size[2], channels, function(x, y, channel)
          x, y = stored_at(x, y)
          return at(x, y, channel)
        end)
        local jpeg = pictures.turned(JPEG, orientation, order)
        assert.equal(0, distance(upright, decode(jpeg, { channels = channels })))
        assert.same(size, { image.size(jpeg) })
      end
    end)
  end

  it("is found behind an XMP segment", function()
    local jpeg = pictures.with_segment(pictures.turned(JPEG, 6), "\225", "<x:xmpmeta/>")
    assert.same({ 53, 75 }, { image.size(jpeg) })
  end)

  it("is left alone with orient = false", function()
    local jpeg = pictures.turned(JPEG, 6)
    assert.equal(0, distance(decode(JPEG), decode(jpeg, { orient = false })))
    assert.same({ 75, 53 }, { image.size(jpeg, { orient = false }) })
  end)

  it("is ignored when it is out of range, cut, or points outside its segment", function()
    local exif = pictures.exif(6)
    local segments =
      { pictures.exif(0), pictures.exif(9), (exif:gsub("%z%z%z\8", "\255\255\255\255")) }
    for length = 0, #exif - 7 do
      segments[#segments + 1] = exif:sub(1, length)
    end
    for _, segment in ipairs(segments) do
      assert.same({ 75, 53 }, { image.size(pictures.with_segment(JPEG, "\225", segment)) })
    end
  end)
end)

describe("image.save", function()
  it("writes what load gives back", function()
    local path = support.tmpdir() .. "/out.png"
    for _, channels in ipairs { 1, 3, 4 } do
      local pixels = pictures.noise(31, 17, channels)
      assert.is_true(image.save(path, pixels))
      assert.equal(0, distance(pixels, assert(image.load(path, { channels = channels }))))
    end
    assert.is_true(image.save(path, shstore.from("uint8", { { 1, 2 }, { 3, 4 } })))
    assert.same({ 1, 2, 3, 4 }, image.load(path, { channels = 1 }):totable())
  end)

  it("follows a link, and keeps the file's permissions", function()
    local directory = support.tmpdir()
    local function shell(command)
      return support.start({ "sh", "-ec", command }, { cwd = directory }):get()
    end
    shell "touch real; chmod 640 real; ln -s real link"
    assert.is_true(image.save(directory .. "/link", WAVES))
    assert.equal("link 777\nreal 640\n", shell "stat -c '%n %a' $(ls -A)")
    assert.equal(0, distance(WAVES, assert(image.load(directory .. "/real"))))
  end)

  for code, conditions in pairs {
    EFBIG = function()
      return { limits = { fsize = 4096 } }
    end,
    ENOSPC = function(directory)
      return { tmpfs = { [directory] = 8192 } }
    end,
  } do
    it("leaves the old file, and no other, after " .. code, function()
      local directory = support.tmpdir()
      support
        .fork(function()
          local path = support.write_file(directory .. "/out.png", "old")
          support.assert_fails(code, "out.png: ", image.save(path, pictures.noise(99, 99)))
          assert.equal("old", support.read_file(path))
          assert.same({ "out.png" }, support.list_directory(directory))
        end, conditions(directory))
        :get()
    end)
  end

  it("says why a path cannot be written", function()
    local directory = support.tmpdir()
    support.assert_fails("ENOENT", "a/b: No such", image.save(directory .. "/a/b", WAVES))
    support.assert_fails("EISDIR", "Is a directory", image.save(directory, WAVES))
    support.start({ "mkfifo", directory .. "/pipe" }):get()
    support.assert_fails("ENODEV", "not a regular file", image.save(directory .. "/pipe", WAVES))
  end)
end)
