local support = require "spec.support"

-- Every comparison that the chart draws, with a peer that reports 40 times our time.
local BENCHMARK = [[
  local bench = require "bench.support"
  local function taking(name, seconds, tried)
    return { name = name, tried = tried, run = function(n) return n * seconds end }
  end
  for _, name in ipairs { ... } do
    bench.compare {
      name = name,
      cases = { taking("ours", 2e-6), taking("A & B", 8e-5, { { name = "Pipe", median = 1 } }) },
      targets = { { case = "ours", against = "A & B", faster = 50 } },
    }
  end
]]
local DRAWN = {
  "An empty job, there and back",
  "A worker makes, fills and returns 4 KiB",
  "A worker makes, fills and returns 38.5 MB",
  "JPEG epoch, quality 90",
  "Fashion-MNIST epoch, by batch",
  "Fashion-MNIST epoch, by sample",
}
local PAGE = [[
Before
<!-- figures
peers | An empty job, there and back
peers | JPEG epoch, quality 90 | A & B
-->
stale
<!-- end -->
After
]]

describe("publishing the benchmarks", function()
  local directory

  local function publish(names)
    local env = { BENCH_JSON = directory .. "/peers.json", BENCH_FILTER = false }
    support.start(BENCHMARK, { env = env, args = names }):get()
    local outcome =
      support.run(support.root .. "/bench/publish/main.lua", { args = { directory, directory } })
    return outcome, support.read_file(directory .. "/performance.md")
  end

  before_each(function()
    directory = support.tmpdir()
    support.start({ "mkdir", directory .. "/images" }):get()
    support.write_file(directory .. "/performance.md", PAGE)
  end)

  it("fills each marked table with the cases that it lists, and draws the chart", function()
    local _, page = publish(DRAWN)
    assert.matches("^Before\n.*\nAfter\n$", page)
    assert.not_matches("stale", page)
    local rows = page:match "|%-%-%-|[^\n]*\n(.-)\n\n"
    assert.equal(
      table.concat({
        "| An empty job, there and back | ours | 2.00 µs ±0% |  |",
        "|  | A & B (Pipe) | 80.0 µs ±0% | 40× |",
        "| JPEG epoch, quality 90 | A & B (Pipe) | 80.0 µs ±0% |  |",
      }, "\n"),
      rows
    )
    local chart = support.read_file(directory .. "/images/peers.svg")
    assert.matches("log scale.*>2.00 µs<.*>A &amp; B<.*>40×<", chart)
    assert.equal(page, select(2, publish(DRAWN)))
  end)

  it("changes nothing after a partial run", function()
    local outcome, page = publish { DRAWN[1] }
    assert.matches('lacks "' .. DRAWN[2], outcome.stderr, 1, true)
    assert.equal(PAGE, page)
    assert.same({}, support.list_directory(directory .. "/images"))
  end)
end)
