--- Pictures for the specs, and the files that hold them.
local bit = require "bit"
local ffi = require "ffi"
local image = require "shstore.image"
local shstore = require "shstore"

ffi.cdef [[
  struct encoding {
    int width, height, channels, across, down, quality;
    int progressive, arithmetic, restart_blocks, ycck, no_tables;
  };
  unsigned char *spec_encode_jpeg(const void *, const struct encoding *, unsigned long *size);
  void spec_free(void *) __asm__("free");
]]
local encoder = ffi.load(assert(package.searchpath("spec.image.encoder", package.cpath)))

local pictures = {}

--- Pixels whose values are `value(x, y, channel)`, each counted from 0.
function pictures.paint(width, height, channels, value)
  local pixels = shstore.new("uint8", { height, width, channels }, { shared = false })
  local data = pixels:data()
  for i = 0, #pixels - 1 do
    local pixel = math.floor(i / channels)
    data[i] = value(pixel % width, math.floor(pixel / width), i % channels)
  end
  return pixels
end

--- Gentle waves, which a JPEG keeps well, and which no turn or mirror leaves the same.
function pictures.waves(width, height, channels)
  return pictures.paint(width, height, channels or 3, function(x, y, channel)
    return 128 + 50 * math.sin(x / 17 + channel) + 50 * math.cos(y / 13 + x / 41 + 2 * channel)
  end)
end

function pictures.noise(width, height, channels)
  local state = width * height
  return pictures.paint(width, height, channels or 3, function()
    state = state * 16807 % 2147483647
    return state % 256
  end)
end

--- A function that gives the value at `x, y, channel`.
function pictures.sampler(pixels)
  local width, channels = pixels:size(2), pixels:size(3)
  return function(x, y, channel)
    return pixels[(y * width + x) * channels + channel + 1]
  end
end

--- The largest difference between the elements of two storages of the same shape.
function pictures.distance(a, b)
  local shapes = table.concat(a:shape(), "x") .. " and " .. table.concat(b:shape(), "x")
  assert(shapes:find "^(.*) and %1$", shapes)
  local most = 0
  for i = 1, #a do
    local difference = math.abs(a[i] - b[i])
    most = difference <= most and most or difference == difference and difference or math.huge
  end
  return most
end

--- The box that a random crop takes from a picture of up to 64 by 64. Enlarging keeps the corners'
--- values, and here those are their places.
function pictures.box_taken(width, height, options)
  local places = pictures.paint(width, height, 3, function(x, y, channel)
    return channel == 0 and x or y
  end)
  options.size, options.crop, options.layout = 64, "random", "hwc"
  local out = shstore.new("uint8", { 64, 64, 3 }, { shared = false })
  image.transform(options):apply(places, out)
  return { out[1], out[2], out[#out - 2] - out[1] + 1, out[#out - 1] - out[2] + 1 }
end

local function big_endian(value, bytes)
  return bytes == 0 and ""
    or big_endian(math.floor(value / 256), bytes - 1) .. string.char(value % 256)
end
pictures.big_endian = big_endian

--- `form` has the fields of `struct encoding` that are not the picture's.
function pictures.jpeg(pixels, form)
  local height, width, channels = unpack(pixels:shape())
  local encoding = ffi.new("struct encoding", width, height, channels, 2, 2, 98)
  for name, value in pairs(form or {}) do
    encoding[name] = value
  end
  local size = ffi.new "unsigned long[1]"
  local bytes = encoder.spec_encode_jpeg(pixels:data(), encoding, size)
  local file = ffi.string(bytes, size[0])
  ffi.C.spec_free(bytes)
  return file
end

--- Puts a segment at the start of a JPEG.
function pictures.with_segment(jpeg, marker, contents)
  return "\255\216\255" .. marker .. big_endian(#contents + 2, 2) .. contents .. jpeg:sub(3)
end

--- The contents of an EXIF segment with a camera's make and an orientation.
function pictures.exif(orientation, order)
  local function number(value, bytes)
    return order == "II" and big_endian(value, bytes):reverse() or big_endian(value, bytes)
  end
  local make = number(0x10F, 2) .. number(2, 2) .. number(4, 4) .. "Foo\0"
  local turn = number(0x112, 2) .. number(3, 2) .. number(1, 4) .. number(orientation, 2) .. "\0\0"
  local header = (order or "MM") .. number(42, 2) .. number(8, 4)
  return "Exif\0\0" .. header .. number(2, 2) .. make .. turn .. number(0, 4)
end

function pictures.turned(jpeg, orientation, order)
  return pictures.with_segment(jpeg, "\225", pictures.exif(orientation, order))
end

local function crc32(bytes)
  local crc = -1
  for i = 1, #bytes do
    crc = bit.bxor(crc, bytes:byte(i))
    for _ = 1, 8 do
      crc = bit.bxor(bit.rshift(crc, 1), bit.band(0xEDB88320, -bit.band(crc, 1)))
    end
  end
  return bit.bnot(crc) % 2 ^ 32
end

function pictures.chunk(name, contents)
  return big_endian(#contents, 4) .. name .. contents .. big_endian(crc32(name .. contents), 4)
end

--- A zlib stream of one uncompressed block.
local function zlib(bytes)
  local low, high = 1, 0
  for i = 1, #bytes do
    low = (low + bytes:byte(i)) % 65521
    high = (high + low) % 65521
  end
  local lengths = (big_endian(65535 - #bytes, 2) .. big_endian(#bytes, 2)):reverse()
  return "\120\1\1" .. lengths .. bytes .. big_endian(high * 65536 + low, 4)
end

-- Each pass's first column and row, and its steps across and down.
local ONE_PASS = { { 0, 0, 1, 1 } }
-- stylua: ignore
local ADAM7 = {
  { 0, 0, 8, 8 }, { 4, 0, 8, 8 }, { 0, 4, 4, 8 }, { 2, 0, 4, 4 }, { 0, 2, 2, 4 }, { 1, 0, 2, 2 },
  { 0, 1, 1, 2 },
}
--- By colour type.
pictures.SAMPLES = { [0] = 1, [2] = 3, [3] = 1, [4] = 2, [6] = 4 }

local function png_row(form, y, first, step)
  local bytes, pending, bits = { "\0" }, 0, 0
  for x = first, form.width - 1, step do
    for sample = 0, pictures.SAMPLES[form.type] - 1 do
      pending, bits = pending * 2 ^ form.depth + form.value(x, y, sample), bits + form.depth
      if bits % 8 == 0 then
        bytes[#bytes + 1], pending, bits = big_endian(pending, bits / 8), 0, 0
      end
    end
  end
  return table.concat(bytes) .. (bits > 0 and string.char(pending * 2 ^ (8 - bits)) or "")
end

function pictures.png_header(form)
  local size = big_endian(form.width, 4) .. big_endian(form.height, 4)
  local rest = string.char(form.depth, form.type, 0, 0, form.interlaced and 1 or 0)
  return "\137PNG\r\n\26\n" .. pictures.chunk("IHDR", size .. rest)
end

--- A small PNG. `form` has `width`, `height`, `type`, `depth` and `value(x, y, sample)`, and
--- perhaps `interlaced` and further `chunks`.
function pictures.png(form)
  local rows = {}
  for _, pass in ipairs(form.interlaced and ADAM7 or ONE_PASS) do
    for y = pass[2], pass[1] < form.width and form.height - 1 or -1, pass[4] do
      rows[#rows + 1] = png_row(form, y, pass[1], pass[3])
    end
  end
  return pictures.png_header(form)
    .. (form.chunks or "")
    .. pictures.chunk("IDAT", zlib(table.concat(rows)))
    .. pictures.chunk("IEND", "")
end

--- An 8-bit PNG of these pixels. `form` may have `interlaced` and `chunks`.
function pictures.png_of(pixels, form)
  local height, width, channels = unpack(pixels:shape())
  return pictures.png {
    width = width,
    height = height,
    type = ({ 0, 4, 2, 6 })[channels],
    depth = 8,
    value = pictures.sampler(pixels),
    interlaced = form and form.interlaced,
    chunks = form and form.chunks,
  }
end

return pictures
