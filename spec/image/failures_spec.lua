local image = require "shstore.image"
local pictures = require "spec.image.pictures"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, error_of = support.assert_fails, support.error_of
local NOISE = pictures.noise(48, 64)
local JPEG, PNG = pictures.jpeg(NOISE), pictures.png_of(NOISE)
local FILES = {
  JPEG = JPEG,
  ["progressive JPEG"] = pictures.jpeg(NOISE, { progressive = 1 }),
  ["JPEG with a thumbnail"] = pictures.with_segment(JPEG, "\225", pictures.exif(1) .. JPEG),
  PNG = PNG,
  ["interlaced PNG"] = pictures.png_of(NOISE, { interlaced = true }),
}

local corner = image.transform { crop = { 0, 0, 4, 4 } }

local function new_out()
  return shstore.new("uint8", { 3, 4, 4 }):fill(7)
end

-- Every call that reads an image must fail alike, naming the file and leaving `out` as it was.
local function assert_refused(code, pattern, bytes)
  local path, out = support.write_file(support.tmpdir() .. "/photo.jpg", bytes), new_out()
  assert_fails(code, "^" .. pattern, image.decode(bytes))
  assert_fails(code, "/photo.jpg: " .. pattern, image.load(path))
  assert.matches("/photo.jpg: " .. pattern, error_of(corner.load, corner, path, out))
  assert.equal(("\7"):rep(48), out:bytes())
end

local function claiming(jpeg, width, height)
  local at = select(2, jpeg:find "\255[\192\194]%z\17\8")
  return jpeg:sub(1, at) .. pictures.big_endian(height * 65536 + width, 4) .. jpeg:sub(at + 5)
end

describe("a bad file", function()
  for name, file in pairs(FILES) do
    it(("is refused if a %s is cut anywhere, even below the crop"):format(name), function()
      local out, kind = new_out(), name:match "%u+"
      for length = #file - (kind == "PNG" and 13 or 1), 4, -7 do
        local cut = file:sub(1, length)
        assert_fails("EBADMSG", kind .. " is cut off", image.decode(cut))
        assert.matches(kind .. " is cut off", error_of(corner.decode, corner, cut, out))
      end
      assert_refused("EBADMSG", "the " .. kind .. " is cut off", file:sub(1, -100))
    end)

    it(
      ("is refused or read, with nothing printed, if any byte of a %s is wrong"):format(name),
      function()
        local path = support.write_file(support.tmpdir() .. "/file", file)
        local outcome = support.run(
          [[
          local image, shstore = require "shstore.image", require "shstore"
          local file, refused = io.open(...):read "*a", 0
          local t = image.transform { size = 9, crop = "random", quick = true }
          local out = shstore.new("uint8", { 3, 9, 9 })
          for turn = 1, 1000 do
            local at = math.random(turn % 2 == 0 and #file or 700)
            local bad = file:sub(1, at - 1) .. string.char(math.random(0, 255)) .. file:sub(at + 1)
            refused = refused + (pcall(t.decode, t, bad, out) and 0 or 1)
          end
          assert(refused > 10)
        ]],
          { args = { path } }
        )
        assert.same({ true, "", "" }, { outcome.ok, outcome.stdout, outcome.stderr })
      end
    )
  end

  it("is called damaged if its pixels would be made up", function()
    assert_refused(
      "EBADMSG",
      "the JPEG is damaged %(.*premature end",
      JPEG:sub(1, 640) .. "\255\217"
    )
    local changed = PNG:sub(1, -99) .. string.char(255 - PNG:byte(-98)) .. PNG:sub(-97)
    assert_refused("EBADMSG", "the PNG is damaged %(IDAT", changed)
  end)

  it("does not borrow the tables of the file before", function()
    corner:decode(JPEG, new_out())
    local bare = pictures.jpeg(NOISE, { no_tables = 1 })
    assert_refused("EBADMSG", "the JPEG is damaged %(Quantization table", bare)
  end)

  it("is named if it has another format", function()
    assert_refused("EBADMSG", "the file is empty", "")
    assert_refused("EBADMSG", "it is not a JPEG or a PNG$", "<html>Not found</html>")
    assert_refused("EOPNOTSUPP", "it is not a JPEG or a PNG, but GIF", "GIF89a")
    assert_refused("EOPNOTSUPP", "it is not a JPEG or a PNG, but WebP", "RIFF1234WEBPVP8 ")
    local deep = JPEG:gsub("(\255\192%z\17)\8", "%1\12", 1)
    assert_refused("EOPNOTSUPP", "this kind of JPEG is not supported %(.*precision 12", deep)
    assert_fails("EBADMSG", "load takes a path", image.size "photos/cat.jpg")
  end)

  it("is refused if it has scans without end", function()
    local progressive = FILES["progressive JPEG"]
    local first_scan = progressive:match "(\255\218.-)\255\196"
    local at = progressive:find(first_scan, 1, true)
    -- A scan that leaves no bits for later ones may be repeated.
    local whole = first_scan:sub(1, 13) .. "\0" .. first_scan:sub(15)
    local endless = progressive:sub(1, at - 1) .. whole:rep(501) .. "\255\217"
    assert_refused("EOPNOTSUPP", "the JPEG has more than 500 scans", endless)
  end)

  it("is refused before anything is allocated if its header promises too much", function()
    local function png(side)
      local header = pictures.png_header { width = side, height = side, type = 6, depth = 8 }
      return header .. PNG:sub(#header + 1)
    end
    local peak = support.memory "VmPeak"
    for _, jpeg in ipairs { JPEG, FILES["progressive JPEG"] } do
      assert_refused(
        "EBADMSG",
        "the JPEG is too short for the 16000x16000",
        claiming(jpeg, 16000, 16000)
      )
      assert_refused(
        "EFBIG",
        "the image is 16385x16384, .* %(268435456%)",
        claiming(jpeg, 16385, 16384)
      )
    end
    assert_refused("EBADMSG", "the PNG is cut off, or too short for its 16000x16000", png(16000))
    assert_refused("EFBIG", "the image is 2147483647x2147483647", png(2 ^ 31 - 1))
    assert.near(peak, support.memory "VmPeak", 2 ^ 28)
  end)

  it("is one past max_pixels, and no sooner", function()
    assert.truthy(image.decode(JPEG, { max_pixels = 48 * 64 }))
    assert_fails("EFBIG", "48x64.* max_pixels %(3071%)", image.decode(JPEG, { max_pixels = 3071 }))
    local strict = image.transform { size = 4, max_pixels = 3071 }
    assert.matches("max_pixels", error_of(strict.decode, strict, PNG, new_out()))
  end)

  it("gives back at once the storage that was made for it", function()
    local before = support.live_bytes()
    assert_fails("EBADMSG", "cut off", image.decode(PNG:sub(1, -100)))
    assert.equal(before, shstore.stats().live_bytes)
  end)

  it("may be missing, a folder, a pipe or a huge video", function()
    local directory = support.tmpdir()
    support.start({ "sh", "-ec", "mkfifo pipe; truncate -s 1T video" }, { cwd = directory }):get()
    assert_fails("ENOENT", "/none: No such file", image.load(directory .. "/none"))
    assert_fails("EISDIR", ": Is a directory", image.load(directory))
    assert_fails("ENODEV", "/pipe: it is not a regular file", image.load(directory .. "/pipe"))
    assert_fails("EBADMSG", "/video: it is not a JPEG", image.load(directory .. "/video"))
  end)
end)

describe("misuse raises at the caller's line:", function()
  local function released()
    local storage = new_out()
    storage:release()
    return storage
  end
  local normalising = image.transform { size = 4, std = 2 }
  local function new(type, ...)
    return shstore.new(type, { ... }, { shared = false })
  end

  -- stylua: ignore
  local CALLS = {
    { "path must be a string, got nil", image.load },
    { "path has a NUL byte", image.load, JPEG },
    { "source must be a string or a uint8 storage", image.decode, 5 },
    { "source must be a uint8 storage, got int8", image.size, new("int8", 9) },
    { "released", image.decode, released() },
    { "unknown option", image.decode, JPEG, { size = 4 } },
    { "channels must be 1, 3 or 4, got 2", image.decode, JPEG, { channels = 2 } },
    { "orient must be a boolean", image.decode, JPEG, { orient = 0 } },
    { "max_pixels must be a number", image.decode, JPEG, { max_pixels = 0 / 0 } },
    { "pixels must be a uint8 storage, got float32", image.save, "x", new("float32", 1, 1, 3) },
    { "{ height, width, channels }, .* got { 3, 9, 9 }", image.save, "x", new("uint8", 3, 9, 9) },
    { "{ height, width, channels }, .* got { 0, 1, 3 }", image.save, "x", new("uint8", 0, 1, 3) },
    { "with a colon", corner.decode, JPEG, new("uint8", 3, 4, 4) },
    { "out must be a storage, got nil", corner.decode, corner, JPEG },
    { "released", corner.decode, corner, JPEG, released() },
    { "out is read%-only", corner.decode, corner, JPEG, new("uint8", 3, 4, 4):readonly() },
    { "out must be a float32, .* got int64", corner.decode, corner, JPEG, new("int64", 3, 4, 4) },
    { "{ 3, 4, 4 }, got { 4, 4, 3 }", corner.decode, corner, JPEG, new("uint8", 4, 4, 3) },
    { "{ 3, 4, 4 }, got { 48 }", corner.decode, corner, JPEG, new("uint8", 48) },
    { "takes neither mean nor std", normalising.decode, normalising, JPEG, new("uint8", 3, 4, 4) },
    { "pixels must be a storage", corner.apply, corner, JPEG, new("uint8", 3, 4, 4) },
    { "{ 0, 0, 4, 4 } is not inside the 3x9 image",
      corner.apply, corner, new("uint8", 9, 3, 3), new("uint8", 3, 4, 4) },
    { "options must be a table", image.transform },
  }
  for pattern, options in pairs {
    ["size must be a side or { height, width }, got nil"] = {},
    ["size is out of range"] = { size = 0 },
    ["size must be an integer"] = { size = { 4, 4.5 } },
    ['crop must be "center", "random" or'] = { size = 4, crop = "centre" },
    ["crop's left is out of range"] = { crop = { -1, 0, 4, 4 } },
    ['resize is for crop = "center"'] = { size = 4, resize = 5 },
    ["resize is out of range"] = { size = 4, crop = "center", resize = 3 },
    ['area is for crop = "random"'] = { size = 4, area = { 0.5, 1 } },
    ["area must have 0 < least <= most and"] = { size = 4, crop = "random", area = { 8, 100 } },
    ["ratio must have 0 < least <= most,"] = { size = 4, crop = "random", ratio = { 2, 1 } },
    ["flip must be a boolean or a probability"] = { size = 4, flip = 50 },
    ["mean must be a number or a list of 1,"] = { size = 4, channels = 1, mean = { 1, 2, 3 } },
    ["mean%[2%] must be a finite number"] = { size = 4, mean = { 0, 0 / 0, 0 } },
    ["std must be more than 0"] = { size = 4, std = { 1, 0, 1 } },
    ['layout must be "chw" or "hwc"'] = { size = 4, layout = "nchw" },
  } do
    CALLS[#CALLS + 1] = { pattern, image.transform, options }
  end

  for _, call in ipairs(CALLS) do
    it(call[1], function()
      local message = error_of(function()
        call[2](unpack(call, 3))
      end)
      assert.matches("failures_spec.lua:%d+: .*" .. call[1], message)
    end)
  end
end)
