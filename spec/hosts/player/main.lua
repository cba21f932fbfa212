-- Plays examples/love with its clock stopped, one frame for each line of input. The line is an
-- expression, whose value is printed once that frame has been shown.
local shstore = require "shstore"

local player = { shstore = shstore }

local make_pool, print_text = shstore.pool, love.graphics.print
function shstore.pool(options)
  local pool = make_pool(options)
  player.pool = player.pool or pool
  return pool
end

function love.graphics.print(text, ...)
  player.caption = text
  print_text(text, ...)
end

function player.screenshot(path)
  love.graphics.captureScreenshot(function(pixels)
    assert(shstore.from_buffer("uint8", pixels:getString()):save(path))
  end)
  love.draw()
  love.graphics.present()
end

dofile "examples/love/main.lua"

function love.errorhandler(message)
  io.stderr:write(debug.traceback(message), "\n")
  os.exit(1)
end

function love.run()
  love.load {}
  return function()
    local line = io.read()
    if not line then
      return 0
    end
    love.event.pump()
    love.update(0)
    love.draw()
    love.graphics.present()
    print((setfenv(assert(load("return " .. line)), setmetatable(player, { __index = _G }))()))
    io.flush()
  end
end
