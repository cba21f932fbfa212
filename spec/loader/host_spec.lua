local helpers = require "spec.loader.helpers"
local pools = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local drain, new_loader = helpers.drain, helpers.loader

-- Its second batch waits at a gate.
local GATED_LOADER = [[
  local ffi, shstore, pools = require "ffi", require "shstore", require "spec.pool.helpers"
  local gate = pools.gate()
  local loader = shstore.loader {
    size = 6, batch_size = 2, workers = 2, on_error = "skip",
    sample = function(index) return index == 3 and pools.pass(gate, index) or index end,
  }
  local iterator = loader:epoch()
  iterator()
]]

describe("a loader in its host", function()
  it("lets one Ctrl-C interrupt an epoch, while the workers carry on in silence", function()
    local parent = support.start(GATED_LOADER .. [[
      print(pcall(function() print "waiting" return iterator() end))
      pools.open(gate)
      print(loader:state().batch, unpack((iterator())))
    ]], { group = true })
    parent:read_line()
    support.wait_state(parent.pid, "S")
    support.kill(-parent.pid, "INT")
    assert.matches("^false.*interrupted", parent:read_line())
    assert.equal("2\t3\t4", parent:read_line())
    assert.same({ true, "" }, { parent:wait().ok, parent:wait().stderr })
  end)

  it("goes on through a SIGTERM for the whole group, which the caller handles", function()
    support.require_linux "SIGTERM"
    local parent = support.start(GATED_LOADER .. [[
      ffi.cdef "void *signal(int, void *); int getpid(void);"
      ffi.C.signal(15, ffi.C.getpid)
      print(gate:share())
      local batch = iterator()
      print(loader:state().batch, loader:stats().skipped, unpack(batch))
    ]], { group = true })
    local gate = assert(shstore.open(parent:read_line()))
    pools.await_arrivals(gate, 1)
    support.wait_state(parent.pid, "S")
    support.kill(-parent.pid, "TERM")
    pools.open(gate)
    assert.equal("3\t0\t3\t4\n", parent:get())
    gate:release()
  end)

  it("is closed even though a sample never ends", function()
    local gate = pools.gate()
    local loader = new_loader {
      sample = function(index)
        return index == 5 and pools.pass(gate)
      end,
    }
    loader:epoch()()
    pools.await_arrivals(gate, 1)
    loader:epoch()
    loader:close()
    assert.same({}, support.descendants())
  end)

  it("ends its workers when it is collected", function()
    support
      .fork(function()
        jit.off()
        shstore.loader(helpers.options {}):epoch()()
        support.collect()
        assert(#support.descendants() == 0)
      end)
      :get()
  end)

  it("is named when a function that is to be sent has captured it", function()
    local loader = new_loader { workers = 0 }
    local function sample()
      return #loader
    end
    assert.matches("upvalue loader is a loader", support.error_of(new_loader, { sample = sample }))
  end)

  it("works in a job, and ends with that job's worker", function()
    local pool = pools.maker(pools.USUAL) { workers = 1 }
    local options = helpers.options {}
    local batches = pool:call(function()
      shstore.worker().loader = shstore.loader(options)
      return (drain(shstore.worker().loader:epoch()))
    end)
    assert.same(support.sequence(10), helpers.flatten(batches))
    local family = support.descendants(pool:pids()[1])
    assert.equal(3, #family)
    support.kill(pool:pids()[1])
    for _, pid in ipairs(family) do
      support.wait_gone(pid)
    end
  end)
end)

describe("a loader's memory", function()
  it("needs no descriptor or mapping for each of 5,000 batches", function()
    support
      .fork(function()
        local loader, kept = shstore.loader(helpers.options { size = 10000, batch_size = 2 }), {}
        local mappings = shstore.stats().mappings
        for batch in loader:epoch() do
          kept[#kept + 1] = batch
        end
        assert(#kept == 5000 and shstore.stats().mappings < mappings + 10)
        for i, batch in ipairs(kept) do
          assert(batch.index[1] == 2 * i - 1 and batch.index[2] == 2 * i)
        end
        loader:close()
      end, { limits = { nofile = 64 } })
      :get()
  end)

  it("stays bounded over 50 epochs of dropped batches, and falls back after close", function()
    -- In a small Lua heap, as the collector is allowed more garbage beside a large one.
    support
      .start([[
      local shstore, BATCH = require "shstore", 4e6
      local loader = shstore.loader {
        size = 24, batch_size = 4, workers = 2, prefetch = 3, zero = false,
        fields = { x = { "uint8", BATCH / 4 } },
        sample = function(index, out) out.x[1] = index end,
      }
      local peak = 0
      for _ = 1, 50 do
        for _ in loader:epoch() do peak = math.max(peak, shstore.stats().live_bytes) end
      end
      assert(peak > 4 * BATCH and peak < 3 * BATCH + 32e6, peak)
      loader:close()
      collectgarbage()
      assert(shstore.stats().live_bytes < 1e6)
    ]])
      :get()
  end)

  it("raises for a batch that the heap cannot hold", function()
    local outcome = support.run(
      [[
      require("shstore").loader {
        size = 9, batch_size = 9, workers = 1, fields = { x = { "uint8", 1e7 } }, sample = print,
      }:epoch()()
    ]],
      { env = { SHSTORE_HEAP_LIMIT = 2 ^ 25 } }
    )
    assert.matches("90000000 bytes", outcome.stderr)
  end)
end)

describe("the progress bar", function()
  local PROGRAM = [[
    local loader = require("shstore").loader {
      size = 8, batch_size = 2, workers = 0, progress = true, sample = tostring,
    }
    for _ in loader:epoch() do end
    loader:epoch()()
    loader:close()
  ]]

  it("shows the rate and the time left on a terminal, and ends its lines", function()
    support.require_program "script"
    local path = support.tmpdir() .. "/progress.lua"
    support.write_file(path, PROGRAM)
    local output =
      support.start({ "script", "-qec", support.luajit .. " " .. path, "/dev/null" }):get()
    assert.matches("^\repoch 1 %[===== +%] 1/4, [%d.kM]+ samples/s, 0:%d%d left", output)
    assert.matches(
      "\repoch 1 %[=+%] 4/4, [%d.kM]+ samples/s, took 0:%d%d\27%[K\r\n\repoch 2",
      output
    )
    assert.matches("left\27%[K\r\n$", output)
  end)

  it("counts the batches of a stream, whose length is unknown", function()
    support.require_program "script"
    local path = support.write_file(
      support.tmpdir() .. "/progress.lua",
      [[
      local loader = require("shstore").loader {
        sources = { "a b c" }, batch_size = 2, workers = 0, progress = true, sample = tostring,
        stream = function(text) return text:gmatch "%a" end,
      }
      for _ in loader:epoch() do end
    ]]
    )
    local output =
      support.start({ "script", "-qec", support.luajit .. " " .. path, "/dev/null" }):get()
    assert.matches("\repoch 1: batch 2, [%d.kM]+ samples/s, 0:%d%d\27%[K\r\n$", output)
  end)

  it("prints nothing elsewhere", function()
    local outcome = support.run(PROGRAM)
    assert.same({ true, "", "" }, { outcome.ok, outcome.stdout, outcome.stderr })
  end)
end)
