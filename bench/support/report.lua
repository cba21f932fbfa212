--- Prints results as tables, and keeps them as JSON.
local report = {}

local results = {}

local function json(value)
  if type(value) == "string" then
    return '"'
      .. value:gsub('[%c"\\]', function(character)
        return ("\\u%04x"):format(character:byte())
      end)
      .. '"'
  elseif type(value) ~= "table" then
    local is_finite = type(value) ~= "number" or math.abs(value) < math.huge
    return is_finite and tostring(value) or "null"
  end
  local parts = {}
  if #value > 0 or next(value) == nil then
    for i, item in ipairs(value) do
      parts[i] = json(item)
    end
    return "[" .. table.concat(parts, ", ") .. "]"
  end
  for key, item in pairs(value) do
    parts[#parts + 1] = json(key) .. ": " .. json(item)
  end
  table.sort(parts)
  return "{" .. table.concat(parts, ", ") .. "}"
end

local function keep(result)
  io.stdout:flush()
  results[#results + 1] = result
  local path = os.getenv "BENCH_JSON"
  if path then
    local file = assert(io.open(path, "w"))
    file:write(json { luajit = jit.version, arch = jit.arch, results = results }, "\n")
    file:close()
  end
end

local function scaled(value, units)
  local step = 1
  while value >= 999.5 and step < #units do
    value, step = value / 1000, step + 1
  end
  local decimals = value >= 100 and 0 or value >= 10 and 1 or 2
  return ("%." .. decimals .. "f %s"):format(value, units[step])
end

local function duration(seconds)
  return scaled(seconds * 1e9, { "ns", "us", "ms", "s" })
end

local function verdict(met)
  return met and "met" or "MISSED"
end

local function print_case(case, result)
  local line = ("  %-38s %9s  ±%3.0f%%"):format(case.name, duration(case.median), case.spread * 50)
  if case.p99 then
    line = ("%s  p99 %9s"):format(line, duration(case.p99))
  end
  if result.bytes then
    local rate = scaled(result.bytes / case.median, { "B/s", "kB/s", "MB/s", "GB/s", "TB/s" })
    line = ("%s  %10s"):format(line, rate)
  end
  if result.items then
    line = ("%s  %9s"):format(
      line,
      scaled(result.items / case.median, { "/s", "k/s", "M/s", "G/s" })
    )
  end
  print(line)
end

local function print_target(target)
  local wording = target.within and "%s takes %.2f times as long as %s"
    or "%s is %.2f times as fast as %s"
  local line = "  > " .. wording:format(target.case, target.ratio, target.against)
  if target.met ~= nil then
    local bound = target.within and "at most " .. target.within or "at least " .. target.faster
    line = ("%s (%s: %s)"):format(line, bound, verdict(target.met))
  end
  print(line)
end

function report.comparison(result)
  print("\n" .. result.name)
  for _, case in ipairs(result.cases) do
    print_case(case, result)
  end
  for _, target in ipairs(result.targets) do
    print_target(target)
  end
  keep(result)
end

function report.figure(figure)
  local line = ("\n%s: %.4g %s"):format(figure.name, figure.value, figure.unit)
  if figure.met ~= nil then
    local bound = figure.at_most and "at most " .. figure.at_most or "at least " .. figure.at_least
    line = ("%s (%s: %s)"):format(line, bound, verdict(figure.met))
  end
  print(line)
  keep(figure)
end

function report.skipped(result)
  print(("\n%s: skipped, as %s"):format(result.name, result.skipped))
  keep(result)
end

return report
