--- The class of transforms. An object is plain data and the class is a module, so the serializer
--- can send one to any process.
local calls = require "shstore.image.calls"
local check = require "shstore.check"
local shstore = require "shstore"

local native = calls.native

---@class shstore.image.TransformOptions: shstore.image.Options
---@field size? integer|integer[] a side, or `{ height, width }`
---@field crop? "center"|"random"|integer[] or `{ left, top, width, height }`
---@field resize? integer the shorter side, before the centre is taken
---@field area? number[] the least and most of the image that a random crop has
---@field ratio? number[] its least and most width over height
---@field flip? number|boolean a probability; true is a half
---@field mean? number|number[]
---@field std? number|number[]
---@field layout? "chw"|"hwc"
---@field quick? boolean

---@class shstore.image.Transform
---@field private settings table what the C half reads
---@field private levels table<string, string> by type, what each level of each channel becomes
local Transform = {}
Transform.__index = Transform

-- stylua: ignore
local OPTIONS = {
  "size", "crop", "resize", "area", "ratio", "flip", "mean", "std", "layout", "quick",
  "channels", "orient", "max_pixels",
}
local CROP_OF_OPTION = { resize = "center", area = "random", ratio = "random" }
local TYPES = { uint8 = true, float16 = true, bfloat16 = true, float32 = true }
local LONGEST_SIDE = 2 ^ 31 - 1

---@param value any
---@return boolean
local function is_finite(value)
  return type(value) == "number" and math.abs(value) < math.huge
end

--- Copies a list of `count` finite numbers.
---@param list any
---@param count integer
---@param what string
---@param expected string
---@return number[]
local function numbers(list, count, what, expected)
  if type(list) ~= "table" or #list ~= count then
    check.refuse(list, what, expected)
  end
  for i = 1, count do
    if not is_finite(list[i]) then
      check.refuse(list[i], ("%s[%d]"):format(what, i), "a finite number")
    end
  end
  return { unpack(list) }
end

---@param value any
---@param what string
---@return integer
local function side(value, what)
  return check.integer(value, what, 1, LONGEST_SIDE)
end

---@param size any
---@return integer height, integer width
local function height_and_width(size)
  local sides = type(size) == "number" and { size, size }
    or numbers(size, 2, "size", "a side or { height, width }")
  return side(sides[1], "size"), side(sides[2], "size")
end

---@param value any
---@param what string
---@param default number[]
---@param limit number of the lower end
---@return number least, number most
local function range(value, what, default, limit)
  local least, most = unpack(numbers(value == nil and default or value, 2, what, "{ least, most }"))
  if least <= 0 or least > most or least > limit then
    local rule = limit < math.huge and (" and least <= %g"):format(limit) or ""
    check.raise("%s must have 0 < least <= most%s, got { %g, %g }", what, rule, least, most)
  end
  return least, most
end

---@param settings table
---@param box any
local function set_box(settings, box)
  box = numbers(box, 4, "crop", '"center", "random" or { left, top, width, height }')
  settings.crop = "box"
  settings.box_left = check.integer(box[1], "crop's left", 0, LONGEST_SIDE)
  settings.box_top = check.integer(box[2], "crop's top", 0, LONGEST_SIDE)
  settings.box_width = side(box[3], "crop's width")
  settings.box_height = side(box[4], "crop's height")
end

---@param settings table
---@param options shstore.image.TransformOptions
local function set_geometry(settings, options)
  local crop, size = options.crop, options.size
  settings.crop = crop or "none"
  if crop and crop ~= "center" and crop ~= "random" then
    set_box(settings, crop)
    size = size == nil and { settings.box_height, settings.box_width } or size
  end
  for name, needed in pairs(CROP_OF_OPTION) do
    if options[name] ~= nil and crop ~= needed then
      check.raise('%s is for crop = "%s"', name, needed)
    end
  end

  local height, width = height_and_width(size)
  settings.height, settings.width = height, width
  if crop == "center" then
    local resize = options.resize == nil and math.max(height, width) or options.resize
    settings.resize = check.integer(resize, "resize", math.min(height, width), LONGEST_SIDE)
  elseif crop == "random" then
    settings.least_area, settings.most_area = range(options.area, "area", { 0.08, 1 }, 1)
    settings.least_ratio, settings.most_ratio =
      range(options.ratio, "ratio", { 3 / 4, 4 / 3 }, math.huge)
  end
end

---@param flip any
---@return number
local function probability(flip)
  if flip == nil or type(flip) == "boolean" then
    return flip and 0.5 or 0
  elseif not (type(flip) == "number" and flip >= 0 and flip <= 1) then
    check.refuse(flip, "flip", "a boolean or a probability from 0 to 1")
  end
  return flip
end

---@param value any
---@param what string
---@param channels integer
---@return number[]?
local function per_channel(value, what, channels)
  if type(value) == "number" then
    value = { unpack({ value, value, value, value }, 1, channels) }
  end
  local expected = ("a number or a list of %d, one for each channel"):format(channels)
  return value ~= nil and numbers(value, channels, what, expected) or nil
end

--- A float is `level * scale + bias`.
---@param settings table
---@param options shstore.image.TransformOptions
local function set_scalings(settings, options)
  local mean = per_channel(options.mean, "mean", settings.channels)
  local std = per_channel(options.std, "std", settings.channels)
  settings.normalises, settings.scale, settings.bias = (mean or std) ~= nil, {}, {}
  for i = 1, settings.channels do
    local deviation = std and std[i] or 1
    if deviation <= 0 then
      check.refuse(deviation, "std", "more than 0")
    end
    settings.scale[i], settings.bias[i] =
      1 / (255 * deviation), -(mean and mean[i] or 0) / deviation
  end
end

---@param options shstore.image.TransformOptions
---@return shstore.image.Transform
function Transform._new(options)
  options = check.options(check.type(options, "options", "table"), OPTIONS)
  local settings = calls.settings(options)
  set_geometry(settings, options)
  settings.flip = probability(options.flip)
  settings.quick = check.optional(options.quick, "quick", "boolean", false)
  settings.planar = options.layout == nil
    or check.choice(options.layout, "layout", { "chw", "hwc" }) == "chw"
  set_scalings(settings, options)
  return setmetatable({ settings = settings, levels = {} }, Transform)
end

---@private
---@param type string
---@return string
function Transform:_make_levels(type)
  if not TYPES[type] then
    check.raise("out must be a float32, float16, bfloat16 or uint8 storage, got %s", type)
  elseif type == "uint8" and self.settings.normalises then
    check.raise "a uint8 destination takes neither mean nor std"
  end
  local values = {}
  for channel = 1, self.settings.channels do
    local scale, bias = self.settings.scale[channel], self.settings.bias[channel]
    for level = 0, 255 do
      values[#values + 1] = type == "uint8" and level or level * scale + bias
    end
  end
  local storage = assert(shstore.from(type, values, { shared = false }))
  self.levels[type] = storage:bytes()
  storage:release()
  return self.levels[type]
end

---@private
---@param source string|shstore.Storage
---@param kind "path"|"bytes"|"pixels"
---@param out shstore.Storage
---@return shstore.Storage
function Transform:_run(source, kind, out)
  local _, type = calls.storage(out, "out")
  local levels = self.levels[type] or self:_make_levels(type)
  local done, message, code =
    native.transform(source, kind, self.settings, out, levels, math.random)
  if not done then
    check.raise("%s", (select(2, calls.failure(source, kind, message, code))))
  end
  return out
end

---@param self any
---@return shstore.image.Transform
local function checked(self)
  if getmetatable(self) ~= Transform then
    check.refuse(self, "self", "a transform (call its methods with a colon)")
  end
  return self
end

--- Writes the image in a file into `out`.
---@param path string
---@param out shstore.Storage
---@return shstore.Storage out
function Transform:load(path, out)
  return checked(self):_run(calls.path(path), "path", out)
end

--- As `load`, from the bytes of a file.
---@param source string|shstore.Storage
---@param out shstore.Storage
---@return shstore.Storage out
function Transform:decode(source, out)
  return checked(self):_run(calls.source(source), "bytes", out)
end

--- As `load`, from a uint8 storage of shape `{ height, width, channels }`.
---@param pixels shstore.Storage
---@param out shstore.Storage
---@return shstore.Storage out
function Transform:apply(pixels, out)
  return checked(self):_run(calls.storage(pixels, "pixels"), "pixels", out)
end

return Transform
