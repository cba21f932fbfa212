--- shstore beside other libraries. The cases of our own are those that `make bench` runs.
local bench = require "bench.support"
local convert = require "bench.cases.convert"
local loader = require "bench.cases.loader"
local peer = require "bench.peers.peer"
local pool = require "bench.cases.pool"
local start = require "bench.peers.start"
local support = require "spec.support"

local HERE = support.root .. "/bench/peers/"

-- Two loops that both wait for memory differ by this much from run to run.
local LEVEL = 1.05

local function start_iceoryx()
  -- The path is relative, since the private /tmp would hide a checkout in the real one.
  local program = os.getenv "BENCH_ICEORYX" or ""
  if program == "" or not start.is_program "iox-roudi" then
    return bench.skip("iceoryx", "it is not installed")
  elseif not peer.is_isolated and support.read_file "/tmp/roudi.lock" then
    return bench.skip("iceoryx", "another RouDi may be running, and namespaces are not permitted")
  end
  return peer.start("iceoryx", { program }, { "/tmp" })
end

local iceoryx = start_iceoryx()
local lanes = peer.start("Lanes", { support.luajit, HERE .. "lanes_peer.lua" })
local torch7 = peer.start("Torch7 threads", { support.luajit, HERE .. "torch7_peer.lua" })
local python = start.python("Python multiprocessing", "multiprocessing_peer.py")
local pytorch = start.python("PyTorch", "pytorch_peer.py")

--- Runs one of our comparisons with peers added. Its first case is ours.
---@param entrants table[] each a peer or nil, its work, and perhaps `name`, `faster` or `within`
local function compare(comparison, entrants)
  if not bench.is_wanted(comparison.name) then
    return
  end
  comparison.targets = comparison.targets or {}
  for _, entrant in ipairs(entrants) do
    if entrant[1] then
      local case = entrant[1]:best(entrant[2], entrant.name)
      table.insert(comparison.cases, case)
      table.insert(comparison.targets, {
        case = comparison.cases[1].name,
        against = case.name,
        faster = entrant.faster,
        within = entrant.within,
      })
    end
  end
  bench.compare(comparison)
end

compare(pool.empty_job(), {
  { iceoryx, "polling", name = "iceoryx, polling", faster = 1 },
  { iceoryx, "wait set", name = "iceoryx, wait set", faster = 1 },
  { lanes, "empty" },
  { python, "empty" },
  { torch7, "empty" },
})

require "bench.peers.topic"(compare, iceoryx)

for _, size in ipairs(pool.RETURNED) do
  local work = ("return %d"):format(size.bytes)
  compare(pool.returning(size), {
    { pytorch, work, faster = size.bytes == 4096 and 200 or nil },
    { lanes, work },
    { python, work },
    { torch7, work },
  })
end

local COLLECTING = "CPU time of an epoch of Torch7 jobs that collect, beside 200 MB of tables"
if torch7 and bench.is_wanted(COLLECTING) then
  local command = { "env", "SHSTORE_START=fresh", support.luajit, "-lshstore.compat" }
  command[#command + 1] = HERE .. "torch7_peer.lua"
  local ours = assert(peer.start("Torch7 threads", command))
  local case = ours:best("collecting 200", "shstore.compat, fresh")
  compare(
    { name = COLLECTING, rounds = 5, cases = { case } },
    { { torch7, "collecting 200", within = 1 } }
  )
  ours:stop()
end

for _, types in ipairs {
  { "uint8", "float32" },
  { "float32", "float16" },
  { "float16", "float32" },
  { "float32", "bfloat16" },
  { "bfloat16", "float32" },
} do
  local ours = convert.copy(types[1], types[2])
  local name = "copy 2^20 " .. ours.name
  ours.name = "copy"
  compare({ name = name, items = convert.COUNT, cases = { ours } }, {
    { pytorch, ("copy %d %s %s"):format(convert.COUNT, unpack(types)), within = LEVEL },
  })
end

compare(convert.fill("fill 2^20 float32", convert.COUNT * 4), {
  { pytorch, ("fill %d"):format(convert.COUNT), within = LEVEL },
})

-- Whichever way ours is filled, the target is against the best that PyTorch can do in any way.
local BEST = "PyTorch at its best"
for _, row in ipairs {
  { loader.fashion_by_batch, faster = 4 },
  { loader.fashion_by_sample, faster = 2, per_sample = true },
  { loader.large_images, faster = 6, beside_tables = true },
} do
  local comparison = row[1]()
  local set = comparison.set
  local size = ("%d %s"):format(set.batch_size, table.concat(set.images:shape(), " "))
  comparison.rounds = 7
  if pytorch and row.beside_tables then
    local case = comparison.cases[2].name
    table.insert(comparison.targets, { case = case, against = BEST, faster = row.faster })
  end
  compare(comparison, {
    { pytorch, "epoch " .. size, name = BEST, faster = row.faster },
    { row.per_sample and pytorch, "samples " .. size, name = "PyTorch, by sample" },
  })
  collectgarbage()
end

require "bench.peers.images"(compare)
require "bench.peers.data"(compare)
require "bench.peers.python"(compare, pytorch)

for _, started in pairs { iceoryx, lanes, torch7, python, pytorch } do
  started:stop()
end
