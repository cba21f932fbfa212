--- main.lua RESULTS DOCS: draws DOCS/images/peers.svg, and rewrites the tables of
--- DOCS/performance.md, from the JSON files in RESULTS.
---
--- The page says what each table shows. Between `<!-- figures` and `-->` it has a line for each
--- comparison: `FILE | COMPARISON`, and then `| CASE` for each case if not all are wanted. The
--- table goes from there to `<!-- end -->`. A list with no lines stands for the machine.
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

local function find(list, name, where)
  for _, entry in ipairs(list) do
    if entry.name == name then
      return entry
    end
  end
  fail('%s lacks "%s": run `make bench bench-peers` with no BENCH_FILTER', where, name)
end

local function pick(line)
  local cells = {}
  for cell in line:gmatch "[^|]+" do
    cells[#cells + 1] = cell:match "^ *(.-) *$"
  end
  local file, name = cells[1], cells[2]
  local comparison = find(load(file).results, name, file .. ".json")
  local cases = {}
  for i = 3, #cells do
    cases[i - 2] = find(comparison.cases, cells[i], name)
  end
  return { name = name, cases = #cases > 0 and cases or comparison.cases }
end

-- memset would stretch the scale, and one bar of ours is enough.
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
  panels[i] = panel(find(peers.results, name, "peers.json"))
end
local legend = "Median time, and its ratio to shstore's; shorter is better. " .. hardware .. "."
local chart = draw(panels, { legend, software .. "." })

local page_path = DOCS .. "/performance.md"
local page = assert(files.read_file(page_path), "there is no " .. page_path)
page = page:gsub("(<!%-%- figures(.-)%-%->).-(<!%-%- end %-%->)", function(opening, list, closing)
  local picked = {}
  for line in list:gmatch "%S[^\n]*" do
    picked[#picked + 1] = pick(line)
  end
  local body = #picked > 0 and tables.times(picked) or ("%s. %s."):format(hardware, software)
  return ("%s\n\n%s\n\n%s"):format(opening, body, closing)
end)

files.write_file(DOCS .. "/images/peers.svg", chart)
files.write_file(page_path, page)
