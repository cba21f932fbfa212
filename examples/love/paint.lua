-- The Mandelbrot set in relief. This is what the workers run.
local CENTRE_X, CENTRE_Y = -0.775683768009054, 0.136467368294690
local MOST_TURNS, ESCAPED = 2000, 1e6

-- How many turns a point takes to escape, and how much its slope faces the light, from -1 to 1.
local function escape(cx, cy)
  local x, y, dx, dy = 0, 0, 0, 0
  for turn = 1, MOST_TURNS do
    dx, dy = 2 * (x * dx - y * dy) + 1, 2 * (x * dy + y * dx)
    x, y = x * x - y * y + cx, 2 * x * y + cy
    local square = x * x + y * y
    if square > ESCAPED then
      local slope = math.atan2(y, x) - math.atan2(dy, dx)
      return turn + 4 - math.log(math.log(square), 2), -math.cos(slope - math.pi / 4)
    end
  end
  return 0, -1
end

local function tone(turns, light, phase)
  local colour = 0.55 + 0.45 * math.cos(0.65 * math.sqrt(turns) + phase)
  local gleam = 0.12 * math.max(light, 0) ^ 8
  return math.floor(255 * math.min(colour * (0.58 + 0.36 * light) + gleam, 1))
end

-- Paints rows of an RGBA canvas that shows a stretch of the plane `span` wide.
return function(canvas, first, last, span)
  local height, width = canvas:size(1), canvas:size(2)
  for row = first, last do
    local line, y = canvas:row(row), CENTRE_Y + (row - height / 2) / width * span
    for column = 1, width do
      local turns, light = escape(CENTRE_X + (column / width - 0.5) * span, y)
      for channel = 1, 3 do
        line[column * 4 - 4 + channel] = tone(turns, light, channel * 0.7)
      end
      line[column * 4] = 255
    end
  end
end
