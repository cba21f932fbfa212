-- A dive into the Mandelbrot set. Workers paint the next picture in shared memory while the game
-- keeps zooming into the last one, so no frame waits for them.
local ffi = require "ffi"
local paint = require "paint"
local shstore = require "shstore"

local WIDTH, HEIGHT, BAND = 960, 480, 16
local WIDEST, SECONDS = 0.006, 60

local pool = shstore.pool { scoped = true } -- before the window, whose driver starts threads
local canvas = shstore.new("uint8", { HEIGHT, WIDTH, 4 })
local pixels, image
local clock, pictures, shown_span = 0, 0, WIDEST

local function span_now()
  return WIDEST * 0.8 ^ (clock % SECONDS)
end

-- An ImageData owns its memory, so the way to the GPU starts with a copy.
local function show(span)
  ffi.copy(pixels:getFFIPointer(), canvas:data(), canvas:nbytes())
  image:replacePixels(pixels)
  pictures, shown_span = pictures + 1, span
end

local function order_picture()
  local span, missing = span_now(), HEIGHT / BAND
  for row = 1, HEIGHT, BAND do
    pool:submit(paint, canvas, row, row + BAND - 1, span):on_done(function(band)
      band:get() -- raises if the job failed
      missing = missing - 1
      if missing == 0 then
        show(span)
        order_picture()
      end
    end)
  end
end

function love.load()
  love.window.setMode(WIDTH, HEIGHT)
  love.window.setTitle "shstore"
  pixels = love.image.newImageData(WIDTH, HEIGHT)
  image = love.graphics.newImage(pixels)
  order_picture()
end

function love.update(dt)
  clock = clock + dt
  pool:poll() -- runs the callbacks of finished bands, and never waits
end

function love.draw()
  local zoom = shown_span / span_now()
  love.graphics.draw(image, WIDTH / 2, HEIGHT / 2, 0, zoom, zoom, WIDTH / 2, HEIGHT / 2)
  love.graphics.print(("picture %d, from %d workers"):format(pictures, #pool), WIDTH - 180, 12)
end
