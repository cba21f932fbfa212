--- Draws the comparisons with peers as an SVG of small bar charts. It has no background, and its
--- colours are middle tones, which read on white and on black alike.
local phrase = require "bench.support.phrase"

local INK, OURS, THEIRS = "#747c87", "#2f81f7", "#8d96a1"
local PANEL_WIDTH, GUTTER, MARGIN, COLUMNS = 460, 20, 4, 2
local LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, BAR_HEIGHT = 168, 176, 21, 13
local HEADING_HEIGHT, AXIS_HEIGHT, FOOTER_HEIGHT = 28, 38, 30

-- Beyond this ratio the shortest bar would vanish on a linear scale.
local MOST_LINEAR = 30

local function escape(text)
  local entities = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" }
  return (text:gsub("[&<>]", entities):gsub(" us$", " µs"))
end

local function add(svg, format, ...)
  svg[#svg + 1] = format:format(...)
end

local function text(svg, x, y, content, style)
  add(svg, '<text x="%.1f" y="%.1f"%s>%s</text>', x, y, style and " " .. style or "", content)
end

---@return fun(seconds: number): number length of a bar
---@return number[] ticks none on a linear scale, where the bars speak for themselves
local function choose_scale(least, most)
  if most / least <= MOST_LINEAR then
    return function(seconds)
      return seconds / most * BAR_WIDTH
    end, {}
  end
  local first, last, ticks = math.floor(math.log10(least / 1.5)), math.log10(most), {}
  for power = first, last do
    ticks[#ticks + 1] = 10 ^ power
  end
  return function(seconds)
    return (math.log10(seconds) - first) / (last - first) * BAR_WIDTH
  end,
    ticks
end

local function draw_axis(svg, ticks, length, bottom)
  local labelled = -math.huge
  for _, seconds in ipairs(ticks) do
    local x = LABEL_WIDTH + length(seconds)
    local line = '<path d="M%.1f %dV%d" stroke="%s" stroke-opacity="0.35"/>'
    add(svg, line, x, HEADING_HEIGHT - 4, bottom, INK)
    if x - labelled >= 40 then
      local label = escape(phrase.duration(seconds):gsub("%.0+", ""))
      text(svg, x, bottom + 12, label, 'font-size="11" text-anchor="middle"')
      labelled = x
    end
  end
  if #ticks > 0 then
    local style = 'font-size="11" font-style="italic" text-anchor="end"'
    text(svg, LABEL_WIDTH - 26, bottom + 12, "log scale", style)
  end
end

local function draw_bar(svg, bar, y, length, ours)
  local emphasis = bar.is_ours and (' font-weight="600" fill="%s"'):format(OURS) or ""
  text(svg, LABEL_WIDTH - 8, y + 11, escape(bar.label), 'text-anchor="end"' .. emphasis)
  local box = '<rect x="%d" y="%d" width="%.1f" height="%d" rx="2" fill="%s"/>'
  add(svg, box, LABEL_WIDTH, y, length, BAR_HEIGHT, bar.is_ours and OURS or THEIRS)
  local time = escape(phrase.duration(bar.seconds))
  text(svg, PANEL_WIDTH - 46, y + 11, time, 'text-anchor="end"' .. emphasis)
  if not bar.is_ours then
    text(svg, PANEL_WIDTH, y + 11, phrase.times(bar.seconds / ours), 'text-anchor="end"')
  end
end

---@return number height
local function draw_panel(svg, panel, x, y)
  local bars, ours = panel.bars, panel.bars[1].seconds
  table.sort(bars, function(a, b)
    return a.seconds < b.seconds
  end)
  local length, ticks = choose_scale(bars[1].seconds, bars[#bars].seconds)
  local bottom = HEADING_HEIGHT + #bars * ROW_HEIGHT - 4
  add(svg, '<g transform="translate(%d %d)">', x, y)
  text(svg, 0, 14, escape(panel.title), 'font-size="14" font-weight="600"')
  draw_axis(svg, ticks, length, bottom)
  for row, bar in ipairs(bars) do
    draw_bar(svg, bar, HEADING_HEIGHT + (row - 1) * ROW_HEIGHT, length(bar.seconds), ours)
  end
  add(svg, "</g>")
  return bottom + AXIS_HEIGHT - (#ticks == 0 and 14 or 0)
end

---@class bench.Panel
---@field title string
---@field bars { label: string, seconds: number, is_ours: boolean }[] ratios are to the first

---@param panels bench.Panel[]
---@param footer string[] two lines
---@return string svg
return function(panels, footer)
  local svg, top, bottom = { "" }, MARGIN, 0
  for i, panel in ipairs(panels) do
    local column = (i - 1) % COLUMNS
    top = column == 0 and math.max(top, bottom) or top
    local height = draw_panel(svg, panel, MARGIN + column * (PANEL_WIDTH + GUTTER), top)
    bottom = math.max(bottom, top + height)
  end
  for i, line in ipairs(footer) do
    text(svg, MARGIN, bottom + (i - 1) * 16 + 8, escape(line), 'font-size="11"')
  end
  local width = COLUMNS * (PANEL_WIDTH + GUTTER) - GUTTER + 2 * MARGIN
  svg[1] = table.concat({
    '<svg xmlns="http://www.w3.org/2000/svg" role="img"',
    ('viewBox="0 0 %d %d" width="%d"'):format(width, bottom + FOOTER_HEIGHT, width),
    'font-family="Helvetica, Arial, Liberation Sans, sans-serif" font-size="13"',
    ('fill="%s">\n<title>shstore beside other libraries</title>'):format(INK),
  }, " ")
  return table.concat(svg, "\n") .. "\n</svg>\n"
end
