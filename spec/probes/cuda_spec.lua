local gpu = require "spec.cuda.gpu"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"
local work = require "spec.cuda.work"

local MiB = gpu.MiB

local function in_child(body)
  gpu.case({ double = true }, body)()
end

describe("device storages", function()
  it("report each allocation or system call that fails, and leak nothing", function()
    local calls = probes.each_call(function(probe)
      in_child(function()
        local ok, problem = probe:pcall(work.alone)
        assert(ok or (probe:fired() and not problem:find "wrong"), problem)
        work.alone()
      end)
    end)
    support.note("failed %d calls under device storages", calls)
  end)

  it("can be received after all when a call fails at the first try", function()
    local calls = probes.each_call(function(probe)
      in_child(function()
        local exporter = gpu.peer(work.exporter)
        local message = exporter:ask(true)
        local ok, storage = probe:pcall(work.receive, message)
        if not ok then
          shstore.discard(exporter:ask(true))
          storage = work.receive(message)
        end
        assert.equal(4, storage[1])
        storage:release()
        exporter:send(false)
        exporter.child:get()
      end)
    end)
    support.note("failed %d calls while receiving a device storage", calls)
  end)

  it("come back to their exporter, at whichever step an importer is killed", function()
    local steps = probes.each_step(function(probe)
      in_child(function()
        local importer = gpu.peer(function(link)
          local handle = link:receive()
          probe:arm()
          local storage = assert(shstore.open(handle))
          assert(shstore.open(storage:fill(2):share())):release()
          storage:release()
        end)
        local storage = gpu.from("int32", { 1 })
        importer:send(storage:share())
        assert(importer.child:wait().ok or probe:fired())
        assert(storage[1] == 1 or storage[1] == 2)
      end)
    end)
    support.note("killed an importer of device memory at %d steps", steps)
  end)
end)

describe("a pinned heap block", function()
  it("is given back, at whichever step the process that pinned it is killed", function()
    local env = gpu.environment { double = true }
    local steps = probes.each_step(function(probe)
      local kept = shstore.new("uint8", MiB):fill(1)
      probe:run(function()
        kept:pin()
        for _ = 1, 2 do
          shstore.new("uint8", 4 * MiB):pin():release()
        end
        shstore.cuda.empty_cache()
      end, { env = env })
      shstore.trim()
      assert.equal(1, kept[MiB])
      kept:release()
      shstore.trim()
      assert(shstore.stats().cached_bytes < MiB / 2)
    end)
    support.note("killed a process that pins at %d steps", steps)
  end)
end)
