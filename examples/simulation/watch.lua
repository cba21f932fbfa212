-- Draws a running galaxy in the terminal. Each picture is of one whole step, and the host never
-- waits for it. It ends when no frame has come for a while.
local shstore = require "shstore"

local COLUMNS, ROWS, SHADES, SECONDS = 60, 24, " .:-=+*#%@", 10

local Star = shstore.struct "float x, y, vx, vy;"
local name = assert(arg[1], "usage: watch.lua NAME")
local topic = assert(shstore.open(name, { timeout = 30 }))

local function cell(position, cells)
  return math.min(math.max(math.ceil((position + 1) / 2 * cells), 1), cells)
end

local function draw(frame)
  local stars, counts = frame:data(Star), shstore.new("int32", { ROWS, COLUMNS })
  for i = 0, frame:size(1) - 1 do
    local row, column = cell(stars[i].y, ROWS), cell(stars[i].x, COLUMNS)
    counts:put(row, column, counts:at(row, column) + 1)
  end
  local text = {}
  for at, count in counts:ipairs() do
    local shade = math.min(math.floor(math.sqrt(count) / 3) + 1, #SHADES)
    text[at] = SHADES:sub(shade, shade) .. (at % COLUMNS == 0 and "\n" or "")
  end
  return table.concat(text)
end

local function show_next()
  local frame, step = topic:receive(SECONDS)
  if frame then
    io.write("\27[H\27[J", draw(frame), "step ", step, "\n")
    io.flush()
  end
  return frame ~= nil
end

repeat
  local has_shown = shstore.scope(show_next) -- which releases the frame, for the host to use again
until not has_shown
