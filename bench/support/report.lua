--- Prints results as tables, and keeps them as JSON.
local describe_machine = require "bench.support.machine"
local phrase = require "bench.support.phrase"

local report = {}

local machine, results = describe_machine(), {}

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
    file:write(json { machine = machine, results = results }, "\n")
    file:close()
  end
end

local function with_verdict(line, judged)
  local verdict = phrase.verdict(judged)
  return verdict and ("%s (%s)"):format(line, verdict) or line
end

local function print_case(case, result)
  local duration, rate = phrase.duration, phrase.rate(result, case.median)
  local line = ("  %-38s %9s  ±%3.0f%%"):format(case.name, duration(case.median), case.spread * 50)
  if case.p99 then
    line = ("%s  p99 %9s"):format(line, duration(case.p99))
  end
  print(rate and ("%s  %10s"):format(line, rate) or line)
  for rank, tried in ipairs(case.tried or {}) do
    print(
      ("      %-4s %9s  %s"):format(rank == 1 and "won" or "", duration(tried.median), tried.name)
    )
  end
end

function report.comparison(result)
  print("\n" .. result.name)
  for _, case in ipairs(result.cases) do
    print_case(case, result)
  end
  for _, target in ipairs(result.targets) do
    print("  > " .. with_verdict(phrase.ratio(target), target))
  end
  keep(result)
end

function report.figure(figure)
  print(with_verdict(("\n%s: %s"):format(figure.name, phrase.figure(figure)), figure))
  keep(figure)
end

--- Records the version of something that is measured.
function report.version(name, version)
  machine.versions[name] = version
  print(("%s %s"):format(name, version))
end

function report.skipped(result)
  print(("\n%s: skipped, as %s"):format(result.name, result.skipped))
  keep(result)
end

return report
