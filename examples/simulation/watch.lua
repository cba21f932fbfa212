-- Draws a running galaxy in the terminal. The host does not know that it is watched, so a picture
-- may mix two steps.
local ffi = require "ffi"
local shstore = require "shstore"

ffi.cdef "int usleep(unsigned microseconds);"

local COLUMNS, ROWS, SHADES = 60, 24, " .:-=+*#%@"

local name, frames = assert(arg[1], "usage: watch.lua NAME [FRAMES]"), tonumber(arg[2]) or math.huge
local stars = assert(shstore.open(name, { type = "float32", readonly = true, timeout = 30 }))

local function cell(position, cells)
  return math.min(math.max(math.ceil((position + 1) / 2 * cells), 1), cells)
end

local function picture()
  local counts = shstore.new("int32", { ROWS, COLUMNS })
  for i = 1, #stars, 4 do
    local at = (cell(stars[i + 1], ROWS) - 1) * COLUMNS + cell(stars[i], COLUMNS)
    counts[at] = counts[at] + 1
  end
  local text = {}
  for at = 1, #counts do
    local shade = math.min(math.floor(math.sqrt(counts[at]) / 3) + 1, #SHADES)
    text[at] = SHADES:sub(shade, shade) .. (at % COLUMNS == 0 and "\n" or "")
  end
  return table.concat(text)
end

for _ = 1, frames do
  io.write("\27[H\27[J", shstore.scope(picture)) -- which releases its counts
  io.flush()
  ffi.C.usleep(100000)
end
