-- A dive into the Mandelbrot set. Workers paint the next picture in shared memory while the game
-- keeps zooming into the last one, so no frame waits for them. Given a number, it quits after
-- that many pictures.
local ffi = require "ffi"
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

local function paint_band(row, span)
  require "paint"(canvas, row, row + BAND - 1, span)
end

local function keep_painting(count)
  for _ = 1, count do
    local span, bands = span_now(), {}
    for row = 1, HEIGHT, BAND do
      bands[#bands + 1] = pool:submit(paint_band, row, span)
    end
    for _, band in ipairs(bands) do
      band:await() -- yields until the job has ended, and raises if it failed
    end
    show(span)
  end
  print(("showed %d pictures"):format(pictures))
  love.event.quit()
end

function love.load(arguments)
  love.window.setMode(WIDTH, HEIGHT)
  love.window.setTitle "shstore"
  pixels = love.image.newImageData(WIDTH, HEIGHT)
  image = love.graphics.newImage(pixels)
  coroutine.wrap(keep_painting)(tonumber(arguments[1]) or math.huge)
end

function love.update(dt)
  clock = clock + dt
  pool:poll() -- resumes the coroutine when its band is finished, and never waits
end

function love.draw()
  local zoom = shown_span / span_now()
  love.graphics.draw(image, WIDTH / 2, HEIGHT / 2, 0, zoom, zoom, WIDTH / 2, HEIGHT / 2)
  love.graphics.print(("picture %d, from %d workers"):format(pictures, #pool), WIDTH - 180, 12)
end
