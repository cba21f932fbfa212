--- JPEG and PNG images: decoding them into storages, and transforming them for a network.
local shstore = require "shstore"

local Transform = require "shstore.image.transform"
local calls = require "shstore.image.calls"
local check = require "shstore.check"

local native = calls.native

local image = {}

---@class shstore.image.Options
---@field channels? 1|3|4 3 by default
---@field orient? boolean whether to apply a JPEG's EXIF orientation, as by default
---@field max_pixels? number 2^28 by default

local OPTIONS = { "channels", "orient", "max_pixels" }

---@param height integer
---@param width integer
---@param channels integer
---@return shstore.Storage
local function new_pixels(height, width, channels)
  return assert(shstore.new("uint8", { height, width, channels }, { zero = false }))
end

---@param source string|shstore.Storage
---@param kind "path"|"bytes"
---@param options? shstore.image.Options
---@return shstore.Storage? pixels, string? message, string? code
local function decode(source, kind, options)
  local settings, made = calls.settings(check.options(options, OPTIONS)), nil
  local pixels, message, code = native.decode(source, kind, settings, function(...)
    made = new_pixels(...)
    return made
  end)
  if pixels then
    return pixels
  end
  if made then
    made:release()
  end
  return calls.failure(source, kind, message, code)
end

--- The pixels of a file, as a uint8 storage of shape `{ height, width, channels }`.
---@param path string
---@param options? shstore.image.Options
---@return shstore.Storage? pixels, string? message, string? code
function image.load(path, options)
  return decode(calls.path(path), "path", options)
end

--- As `load`, from the bytes of a file.
---@param source string|shstore.Storage
---@param options? shstore.image.Options
---@return shstore.Storage? pixels, string? message, string? code
function image.decode(source, options)
  return decode(calls.source(source), "bytes", options)
end

--- The width and height that `decode` would give, from the header alone.
---@param source string|shstore.Storage
---@param options? shstore.image.Options
---@return integer? width, integer|string height_or_message, string? code
function image.size(source, options)
  local settings = calls.settings(check.options(options, OPTIONS))
  local width, height, code = native.size(calls.source(source), "bytes", settings)
  if width then
    return width, height
  end
  return calls.failure(source, "bytes", height, code)
end

--- Writes a uint8 storage of shape `{ height, width, channels }` as a PNG.
---@param path string
---@param pixels shstore.Storage
---@return boolean? saved, string? message, string? code
function image.save(path, pixels)
  local saved, message, code = native.save(calls.path(path), (calls.storage(pixels, "pixels")))
  if saved then
    return true
  end
  return calls.failure(path, "path", message, code)
end

--- Crop, resize, flip, normalise and change layout, in one pass.
---@param options shstore.image.TransformOptions
---@return shstore.image.Transform
function image.transform(options)
  return Transform._new(options)
end

return image
