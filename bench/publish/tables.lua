--- The results of a benchmark as Markdown tables.
local phrase = require "bench.support.phrase"

local tables = {}

local function markdown(heading, alignment, rows)
  if #rows == 0 then
    return ""
  end
  local lines = { ("| %s |"):format(table.concat(heading, " | ")), alignment }
  for _, row in ipairs(rows) do
    lines[#lines + 1] = ("| %s |"):format(table.concat(row, " | "))
  end
  return table.concat(lines, "\n"):gsub(" us |", " µs |") .. "\n\n"
end

local function times(results)
  local rows = {}
  for _, result in ipairs(results) do
    for i, case in ipairs(result.cases or {}) do
      rows[#rows + 1] = {
        i == 1 and result.name or "",
        case.tried and ("%s (%s)"):format(case.name, case.tried[1].name) or case.name,
        phrase.duration(case.median),
        ("±%.0f%%"):format(case.spread * 50),
        case.p99 and phrase.duration(case.p99) or "",
        phrase.rate(result, case.median) or "",
      }
    end
  end
  local heading = { "Work", "Case", "Median", "Spread", "p99", "Rate" }
  return markdown(heading, "|---|---|--:|--:|--:|--:|", rows)
end

local function findings(results)
  local rows = {}
  for _, result in ipairs(results) do
    if result.value then
      rows[#rows + 1] = { result.name, phrase.figure(result), phrase.verdict(result) or "" }
    elseif result.skipped then
      rows[#rows + 1] = { result.name, "not measured, as " .. result.skipped, "" }
    end
    for i, target in ipairs(result.targets or {}) do
      local name = i == 1 and result.name or ""
      rows[#rows + 1] = { name, phrase.ratio(target), phrase.verdict(target) or "" }
    end
  end
  return markdown({ "Work", "Result", "Target" }, "|---|---|---|", rows)
end

---@param results table[] from one file of JSON
function tables.results(results)
  return times(results) .. findings(results)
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
