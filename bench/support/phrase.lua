--- Figures in words, for the terminal, the tables of the documentation and the chart alike.
local phrase = {}

--- Three significant digits, or all those before the point.
function phrase.number(value)
  local decimals = value >= 99.95 and 0 or value >= 9.995 and 1 or 2
  return ("%." .. decimals .. "f"):format(value)
end

local function scaled(value, units)
  local step = 1
  while value >= 999.5 and step < #units do
    value, step = value / 1000, step + 1
  end
  return phrase.number(value) .. " " .. units[step]
end

function phrase.duration(seconds)
  return scaled(seconds * 1e9, { "ns", "us", "ms", "s" })
end

---@return string? rate nil unless the comparison counts bytes or items
function phrase.rate(comparison, seconds)
  if comparison.bytes then
    return scaled(comparison.bytes / seconds, { "B/s", "kB/s", "MB/s", "GB/s", "TB/s" })
  end
  return comparison.items and scaled(comparison.items / seconds, { "/s", "k/s", "M/s", "G/s" })
end

---@param ratio number
---@return string
function phrase.times(ratio)
  return (ratio >= 9.95 and "%.0f×" or ratio >= 1 and "%.1f×" or "%.2f×"):format(ratio)
end

function phrase.ratio(target)
  local as_long, ratio = target.within ~= nil, target.ratio
  if target.met == nil and ratio < 1 then
    as_long, ratio = true, 1 / ratio
  end
  local wording = as_long and "%s takes %.2f times as long as %s"
    or "%s is %.2f times as fast as %s"
  return wording:format(target.case, ratio, target.against)
end

-- Four significant digits, but never an exponent.
local function plain(value)
  return (math.abs(value) >= 1000 and "%.0f" or "%.4g"):format(value)
end

---@return string? verdict on a target or a figure; nil if it has no bound
function phrase.verdict(judged)
  if judged.met == nil then
    return nil
  end
  local most = judged.within or judged.at_most
  return ("at %s %s: %s"):format(
    most and "most" or "least",
    plain(most or judged.faster or judged.at_least),
    judged.met and "met" or "MISSED"
  )
end

function phrase.figure(figure)
  return plain(figure.value) .. " " .. figure.unit
end

return phrase
