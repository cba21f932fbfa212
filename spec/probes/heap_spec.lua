local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

local MIB = 2 ^ 20

-- Blocks that overlapped would spoil each other, and memory that was lost would not be cached.
local function assert_sound(witness)
  local made = {}
  for i, bytes in ipairs { 64, 64, 3000, 70000, 300000, MIB } do
    made[i] = shstore.new("uint8", bytes)
    assert(not made[i]:bytes():find "%Z", "a new storage is not zero")
    made[i]:fill(i)
  end
  for i, storage in ipairs(made) do
    assert(storage:bytes() == string.char(i):rep(#storage), "storages overlap")
    storage:release()
  end
  assert(witness:bytes() == ("\7"):rep(#witness), "live data was touched")
  shstore.stats()
  shstore.trim()
end

local function allocate_and_free()
  local small, large = shstore.new("uint8", 64), shstore.new("uint8", 300000)
  local beside = shstore.new("uint8", 70000)
  small:fill(1):release()
  large:fill(1):release()
  shstore.trim()
  beside:release()
end

local function pass_around(witness)
  assert(shstore.decode(shstore.encode(witness))):release()
  local channel = shstore.channel(2)
  channel:send(shstore.new("int8", 1))
  channel:send(witness)
  channel:receive()
  collectgarbage()
  channel:release()
end

local function sweep(name, work)
  local witness = shstore.new("uint8", 5000):fill(7)
  local steps = probes.each_step({ prefix = "heap." }, function(probe)
    probe:run(function()
      work(witness)
    end)
    assert_sound(witness)
  end)
  support.note("killed at %d steps of %s", steps, name)
end

describe("the heap", function()
  setup(function()
    -- A message of a dead sender then goes with the first sweep.
    require("spec.support.posix").C.setenv("SHSTORE_GRACE", "0", 1)
  end)

  it("survives a death at any step of allocating, freeing and trimming", function()
    sweep("allocating", allocate_and_free)
  end)

  it("never hands out the pages that a process died before reserving", function()
    probes.each_step({ prefix = "heap." }, function(probe)
      probe:run(function()
        shstore.new("uint8", 8 * MIB + probe.nth * 65536, { zero = false })
      end)
      shstore.stats()
      -- Each turn asks for more than the last, so it always reaches past the end of the file.
      shstore.new("uint8", 8 * MIB + probe.nth * 65536):fill(1):release()
      shstore.trim()
    end)
  end)

  it("survives a death at any step of sending and receiving", function()
    sweep("sending", pass_around)
  end)

  it("survives a death at any step of a fork", function()
    support.require_linux "fork"
    sweep("forking", function()
      local posix = require "spec.support.posix"
      local pid = posix.C.fork()
      if pid == 0 then
        posix.C._exit(0)
      end
      posix.C.waitpid(pid, nil, 0)
    end)
  end)

  it("survives a death at any step of filling and leaving a page or a group of holds", function()
    local witness = shstore.new("uint8", 5000):fill(7)
    for _, prefix in ipairs { "heap.hold_page_claimed", "heap.group_claimed" } do
      probes.each_step({ prefix = prefix }, function(probe)
        probe:run(function()
          local list = {}
          for i = 1, 600 do
            list[i] = shstore.new("int8", 1)
          end
          shstore.channel(1):send(list):release()
        end)
        assert_sound(witness)
      end)
    end
  end)

  it("counts an incref whole or not at all", function()
    probes.each_step({ prefix = "heap.increfs" }, function(probe)
      local storage = shstore.new("int8", 1)
      probe:run(function()
        storage:incref()
      end)
      storage:decref()
      assert.has_error(function()
        storage:decref()
      end)
    end)
  end)

  it("survives a death while a table grows", function()
    probes.each_step({ prefix = "heap.chunk" }, function(probe)
      local script = [[
        local shstore, C = require "shstore", require("spec.support.posix").C
        local function fill_tables()
          local kept = {}
          for i = 1, 3000 do kept[i] = shstore.new("int32", 1):fill(i) end
          for i = 1, 3000 do assert(kept[i][1] == i) kept[i]:release() end
        end
        shstore.new("int8", 1):release()
        if jit.os == "Windows" then
          local pool = shstore.pool { workers = 1 }
          pcall(pool.call, pool, fill_tables)
          pool:close()
          pool = nil
          collectgarbage()
        else
          local pid = C.fork()
          if pid == 0 then fill_tables() C._exit(0) end
          C.waitpid(pid, nil, 0)
        end
        fill_tables()
        assert(shstore.stats().live_blocks == 0)
      ]]
      local child = support.start(script, { env = probe:env() })
      if child:wait().signal ~= "KILL" then
        child:get()
      end
    end)
  end)

  local function kill_both(options)
    local witness = shstore.new("uint8", 5000):fill(7)
    return probes.each_step_and_recovery(options, function(victim, rescuer)
      local may_recover = support.event()
      local recovering = rescuer:fork(function()
        may_recover:wait()
        shstore.stats()
      end)
      victim:run(function()
        shstore.encode(witness)
        shstore.new("uint8", 70000):release()
      end)
      may_recover:set()
      recovering:wait()
      assert_sound(witness)
    end)
  end

  it("survives the death of the process that is recovering from one", function()
    local tried = kill_both { prefix = "heap.", recovery_prefix = "heap.", stride = 29 }
    support.note("killed at %d pairs of steps", tried)
  end)

  for _, step in ipairs { "lock_taken_over", "recounted", "orphan_timed", "block_inherited" } do
    it("survives a second death at " .. step, function()
      local first = step == "block_inherited" and "heap.freed_block_owned" or "heap.hold_written"
      kill_both { prefix = first, recovery_prefix = "heap." .. step }
    end)
  end

  it("survives a second death while a change to the lists is undone", function()
    kill_both { prefix = "heap.log_counted", recovery_prefix = "heap.entry_undone", stride = 5 }
  end)

  it("gives a clear error when any call fails, from its creation on", function()
    local calls = probes.each_call(function(probe)
      local script = [[
        local shstore = require "shstore"
        local function work()
          local kept = {}
          for i = 1, 3 do kept[i] = shstore.new("uint8", 20e6 * (i - 1), { zero = false }) end
          assert(shstore.open(kept[1]:share())):release()
          shstore.trim()
        end
        local ok, problem = pcall(work)
        assert(ok or problem:find "cannot", problem)
        work()
        collectgarbage()
        shstore.trim()
        assert(shstore.stats().live_bytes == 0)
      ]]
      local outcome = support.run(script, { env = probe:env() })
      assert(outcome.ok or outcome.stderr:find "cannot", outcome.stderr)
    end)
    support.note("failed %d calls", calls)
  end)
end)
