--- Compares ways of doing one piece of work. The cases take turns, round after round, so that a
--- noisy machine disturbs them all alike, and targets are ratios within the run.
---
--- BENCH_FILTER picks comparisons by a Lua pattern, BENCH_ROUNDS and BENCH_SECONDS (of one round of
--- one case) set the effort, and the results are also written to the file BENCH_JSON.
local limits = require "bench.support.limits"
local measure = require "bench.support.measure"
local report = require "bench.support.report"
local tables = require "bench.support.tables"

local bench = { limits = limits, now = require("spec.support.posix").now }

-- What is added to every name, and the tables that it speaks of.
local surroundings = { suffix = "" }

---@class bench.Case
---@field name string
---@field run fun(n: integer): number? does the work n times; may return the seconds that it took
---@field setup? function called before the first round
---@field teardown? function called after the last
---@field p99? fun(seconds: number): number times single pieces of work itself, for that long
---@field once? boolean `run` does a fixed amount of work, and returns the seconds for one piece
---@field tried? { name: string, median: number }[] what it was chosen from, best first

---@class bench.Target
---@field case string
---@field against string
---@field faster? number `case` is to be at least this many times faster
---@field within? number `case` is to take at most this many times as long

---@class bench.Comparison
---@field name string
---@field cases bench.Case[]
---@field targets? bench.Target[]
---@field bytes? number what one piece of work moves, to show bytes a second
---@field items? number how many things one piece of work handles, to show things a second
---@field latency? boolean also time single pieces of work, for the 99th percentile
---@field rounds? integer for work so slow that the usual number is too many

local function each_case(comparison, hook)
  for _, case in ipairs(comparison.cases) do
    if case[hook] then
      case[hook]()
    end
  end
end

local function judge(target, rounds)
  local case = assert(rounds[target.case], "no such case: " .. target.case)
  local against = assert(rounds[target.against], "no such case: " .. target.against)
  local ratios = {}
  for round = 1, #case do
    ratios[round] = case[round] / against[round]
  end
  local slower = measure.quantile(ratios, 0.5)
  local verdict = { case = target.case, against = target.against }
  verdict.faster, verdict.within = target.faster, target.within
  verdict.ratio = target.within and slower or 1 / slower
  if target.faster or target.within then
    verdict.met = slower <= (target.within or 1 / target.faster)
  end
  return verdict
end

---@return boolean wanted false if BENCH_FILTER leaves this name out
function bench.is_wanted(name)
  return (name .. surroundings.suffix):find(os.getenv "BENCH_FILTER" or "") ~= nil
end

--- Measures, prints a table, and returns what it found.
---@param comparison bench.Comparison
function bench.compare(comparison)
  if not bench.is_wanted(comparison.name) then
    return nil
  end
  local result = { name = comparison.name .. surroundings.suffix, cases = {}, targets = {} }
  result.bytes, result.items = comparison.bytes, comparison.items
  each_case(comparison, "setup")
  local rounds = measure.rounds(comparison.cases, comparison.rounds)
  for i, case in ipairs(comparison.cases) do
    local summary = measure.summary(rounds[case.name])
    summary.name, summary.p99 = case.name, comparison.latency and measure.p99(case) or nil
    summary.tried = case.tried
    result.cases[i] = summary
  end
  each_case(comparison, "teardown")
  for i, target in ipairs(comparison.targets or {}) do
    result.targets[i] = judge(target, rounds)
  end
  report.comparison(result)
  return result
end

--- Reports a figure that is not a time, such as peak memory or a count of system calls.
---@param figure { name: string, value: number, unit: string, at_most: number?, at_least: number? }
function bench.figure(figure)
  if figure.at_most or figure.at_least then
    figure.met = figure.value <= (figure.at_most or math.huge)
      and figure.value >= (figure.at_least or -math.huge)
  end
  figure.name = figure.name .. surroundings.suffix
  report.figure(figure)
end

--- Runs a file of benchmarks beside 200 MB of Lua tables, and says so in each name.
---@param path string
function bench.run_beside_tables(path)
  surroundings = { suffix = ", beside 200 MB of tables", records = tables.make(200e6) }
  dofile(path)
end

--- Whether that is so now. What does not depend on this process's heap can then be left out.
---@return boolean
function bench.is_beside_tables()
  return surroundings.records ~= nil
end

--- Reports a benchmark that cannot run here.
function bench.skip(name, reason)
  report.skipped { name = name, skipped = reason }
end

return bench
