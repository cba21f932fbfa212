--- main.lua RESULTS DOCS: draws DOCS/images/peers.svg from RESULTS/peers.json, and rewrites each
--- stretch of DOCS/performance.md between <!-- figures: NAME --> and <!-- end --> from NAME.json.
local draw = require "bench.publish.chart"
local files = require "spec.support.files"
local json = require "dkjson"
local tables = require "bench.publish.tables"

local RESULTS, DOCS = ...

local PANELS = {
  "An empty job, there and back",
  "A worker makes, fills and returns 4 KiB",
  "A worker makes, fills and returns 38.5 MB",
  "JPEG epoch, quality 90",
  "Fashion-MNIST epoch, by batch",
  "Fashion-MNIST epoch, by sample",
}

local function fail(format, ...)
  io.stderr:write(format:format(...), "\n")
  os.exit(1)
end

local function load(name)
  local path = ("%s/%s.json"):format(RESULTS, name)
  local run = json.decode(files.read_file(path) or "")
  return run or fail("%s has no results: run `make bench bench-peers` first", path)
end

local function find(results, name)
  for _, result in ipairs(results) do
    if result.name == name and result.cases then
      return result
    end
  end
  fail('peers.json lacks "%s": run `make bench-peers` with no BENCH_FILTER', name)
end

-- The tables have every case. Here memset would stretch the scale, and one bar of ours is enough.
local function panel(result)
  local ours = result.cases[1]
  local bars = { { label = "shstore", seconds = ours.median, is_ours = true } }
  for _, case in ipairs(result.cases) do
    if case.name ~= "memset" and case.name:find(ours.name, 1, true) ~= 1 then
      bars[#bars + 1] = { label = case.name, seconds = case.median }
    end
  end
  return { title = result.name:gsub("(%d)x", "%1×"), bars = bars }
end

local peers, panels = load "peers", {}
local hardware, software = tables.machine(peers.machine)
for i, name in ipairs(PANELS) do
  panels[i] = panel(find(peers.results, name))
end
local legend = "Median time, and its ratio to shstore's; shorter is better. " .. hardware .. "."
local chart = draw(panels, { legend, software .. "." })

local page_path = DOCS .. "/performance.md"
local page = assert(files.read_file(page_path), "there is no " .. page_path)
page = page:gsub(
  "(<!%-%- figures: (%S+) %-%->).-(<!%-%- end %-%->)",
  function(opening, name, closing)
    local body = name == "machine" and ("%s. %s.\n\n"):format(hardware, software)
      or tables.results(load(name).results)
    return opening .. "\n\n" .. body .. closing
  end
)

files.write_file(DOCS .. "/images/peers.svg", chart)
files.write_file(page_path, page)
