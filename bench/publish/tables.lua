--- Comparisons as a Markdown table. Targets are left out: they are for the benchmarks' own output.
local phrase = require "bench.support.phrase"

local tables = {}

---@class bench.Measured
---@field name string
---@field cases { name: string, median: number, spread: number, tried: { name: string }[]? }[]

--- One row for each case, with its ratio to the first of its comparison.
---@param comparisons bench.Measured[]
---@return string
function tables.times(comparisons)
  local lines = { "| Work | Case | Time | Ratio |", "|---|---|--:|--:|" }
  for _, comparison in ipairs(comparisons) do
    for i, case in ipairs(comparison.cases) do
      lines[#lines + 1] = ("| %s | %s | %s ±%.0f%% | %s |"):format(
        i == 1 and comparison.name or "",
        case.tried and ("%s (%s)"):format(case.name, case.tried[1].name) or case.name,
        (phrase.duration(case.median):gsub(" us$", " µs")),
        case.spread * 50,
        i == 1 and "" or phrase.times(case.median / comparison.cases[1].median)
      )
    end
  end
  return table.concat(lines, "\n")
end

---@return string hardware, string software
function tables.machine(machine)
  local versions = {}
  for name, version in pairs(machine.versions) do
    versions[#versions + 1] = name .. " " .. version
  end
  table.sort(versions, function(a, b)
    return a:lower() < b:lower()
  end)
  local hardware = ("%s (%s), %d cores"):format(machine.processor, machine.arch, machine.cores)
  return hardware, table.concat(versions, ", ")
end

return tables
