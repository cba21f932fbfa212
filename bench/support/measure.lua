--- Timing and statistics. Every time is in seconds for one piece of work.
local now = require("spec.support.posix").now

local measure = {}

local ROUNDS = tonumber(os.getenv "BENCH_ROUNDS")
local ROUND_SECONDS = tonumber(os.getenv "BENCH_SECONDS") or 0.04
local USUAL_ROUNDS, MOST_LATENCIES = 11, 100000

function measure.quantile(values, fraction)
  local sorted = {}
  for i, value in ipairs(values) do
    sorted[i] = value
  end
  table.sort(sorted)
  return sorted[math.max(1, math.ceil(fraction * #sorted))]
end

local function time(case, n)
  local started = now()
  return case.run(n) or now() - started
end

-- Finding how much work fills a round also warms the caches and the JIT.
local function calibrate(case)
  local n = 1
  local is_slow = time(case, n) >= ROUND_SECONDS
  if case.once or is_slow and time(case, n) >= ROUND_SECONDS then
    return n
  end
  while true do
    local seconds = math.min(time(case, n), time(case, n))
    if seconds >= ROUND_SECONDS / 4 then
      return math.ceil(n * ROUND_SECONDS / seconds)
    end
    n = n * 4
  end
end

--- A stall at the start, such as each worker's first collection, makes quick work look slow. So a
--- turn that ends far too soon is calibrated again.
---@param case bench.Case
---@param counts table<bench.Case, integer>
---@return number
local function take_turn(case, counts)
  local seconds = time(case, counts[case])
  if not case.once and seconds < ROUND_SECONDS / 8 then
    counts[case] = calibrate(case)
    seconds = time(case, counts[case])
  end
  return seconds / counts[case]
end

---@param cases bench.Case[]
---@return table<string, number[]> times of each round, by the case's name
function measure.rounds(cases, rounds)
  local counts, times = {}, {}
  for _, case in ipairs(cases) do
    counts[case], times[case.name] = calibrate(case), {}
  end
  for round = 1, ROUNDS or rounds or USUAL_ROUNDS do
    -- Each round starts with another case, so that none always inherits the same state.
    for turn = 1, #cases do
      local case = cases[(round + turn) % #cases + 1]
      collectgarbage()
      times[case.name][round] = take_turn(case, counts)
    end
  end
  return times
end

--- The median, and the spread: the interquartile range as a fraction of the median.
function measure.summary(times)
  local median = measure.quantile(times, 0.5)
  local range = measure.quantile(times, 0.75) - measure.quantile(times, 0.25)
  return { median = median, spread = range / median }
end

--- The 99th percentile of single pieces of work, each with the cost of reading the clock.
function measure.p99(case)
  if case.p99 then
    return case.p99(5 * ROUND_SECONDS)
  end
  local times, deadline = {}, now() + 5 * ROUND_SECONDS
  repeat
    times[#times + 1] = time(case, 1)
  until #times == MOST_LATENCIES or now() > deadline
  return measure.quantile(times, 0.99)
end

return measure
