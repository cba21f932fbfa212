local posix = require "spec.support.posix"
local probes = require "spec.support.probes"
local pytorch = require "shstore.pytorch"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local it_apart, exists = rig.apart(it), rig.exists
local STEPS = { prefix = "name." }

local function make()
  return shstore.from("int32", { { 1, 2 }, { 3, 4 } }, { name = "n" })
end

local function assert_whole(s)
  assert.same({ { 2, 2 }, { 1, 2, 3, 4 } }, { s:shape(), s:totable() })
  s:release()
end

local function assert_all_gone()
  collectgarbage()
  shstore.trim()
  rig.gc()
  assert.same({}, support.shm_names())
  assert.equal(0, rig.count_mapped())
end

local function leave_dead_name()
  support.require_linux "a name with no process"
  support
    .fork(function()
      collectgarbage "stop"
      assert(make())
    end)
    :get()
  assert.is_true(exists "n")
end

-- A failure may be returned or raised, but must say something.
local function attempt(probe, fn, ...)
  local ok, result, message, code = probe:pcall(fn, ...)
  if ok and result then
    return result
  end
  assert(probe:fired(), message or result)
  assert.matches("%a+ %a+ %a+", ok and message or result)
  assert(not ok or code:find "^E%u+$", code)
end

describe("a process that is killed at any step", function()
  it_apart("of making and releasing a name leaves all of it or nothing", function()
    rig.set_grace(1000)
    local steps = probes.each_step(STEPS, function(probe)
      probe:run(function()
        make():release()
      end)
      assert.is_true(not exists "n" or rig.shstore("ls").stdout:find "int32 +2x2 .* dead" ~= nil)
      assert_whole(make())
      assert_all_gone()
    end)
    support.note("%d steps in making a name", steps)
  end)

  it_apart("of using a name harms no other holder", function()
    rig.set_grace(0)
    local steps = probes.each_step(STEPS, function(probe)
      local owner = rig.holder(make)
      probe:run(function()
        local s, channel = shstore.open "n", shstore.channel()
        shstore.decode(shstore.encode(s)):release()
        channel:send(s)
        s:release()
        channel:receive():release()
      end)
      rig.gc()
      assert_whole(shstore.open "n")
      owner:kill():wait()
      assert_all_gone()
    end)
    support.note("%d steps in using a name", steps)
  end)

  it_apart("of sending on a named channel leaves nothing once the channel goes", function()
    rig.set_grace(0)
    local steps = probes.each_step(STEPS, function(probe)
      probe:run(function()
        local channel, s = shstore.channel(), make()
        channel:share("name", { name = "channel" })
        channel:send { s, ("x"):rep(1e5) }
        s:release()
        channel:release()
      end)
      assert_all_gone()
    end)
    support.note("%d steps in ending a named channel", steps)
  end)

  it_apart("is recovered from, even if the one that takes over is killed too", function()
    local options = { prefix = "name.", recovery_prefix = "name." }
    local count = probes.each_step_and_recovery(options, function(victim, rescuer)
      for _, probe in ipairs { victim, rescuer } do
        probe:run(function()
          assert(make()):release()
        end)
      end
      assert_whole(make())
      assert.same({}, support.shm_names())
    end)
    support.note("%d pairs of deaths in a takeover", count)
  end)
end)

describe("a process that is stopped at any step of removing a dead name", function()
  it_apart("never removes its successor", function()
    probes.each_step({ prefix = "name.", action = "stop" }, function(probe)
      leave_dead_name()
      local remover = probe:fork(function()
        shstore.open "n"
      end)
      support.wait_until(function()
        return remover:poll() or support.process_state(remover.pid) == "T"
      end)
      local made, done = support.event(), support.event()
      local maker = support.fork(function()
        local s = assert(make())
        made:set()
        done:wait()
        s:release()
      end)
      support.wait_state(maker.pid, "S")
      remover:kill("CONT"):get()
      made:wait()
      assert_whole(shstore.open "n")
      done:set()
      maker:get()
    end)
  end)
end)

describe("a manager that is killed at any step", function()
  local function serve_one_client(probe)
    leave_dead_name()
    local manager, socket = rig.manager(probe:env())
    local s = shstore.from("uint8", { 6 }, { name = "used" })
    local client = socket and rig.connect(socket)
    if client then
      client:register "used"
      client:close()
    end
    support.wait_until(function()
      return manager:poll() or not exists "n"
    end)
    assert.is_true(exists "used")
    s:release()
    manager:wait()
  end

  it_apart("loses nothing that is held, and the next one finishes its work", function()
    local steps = probes.each_step(function(probe)
      serve_one_client(probe)
      rig.manager()
      support.wait_until(function()
        return #support.shm_names() == 0
      end, "the next manager")
    end)
    support.note("%d steps in the manager", steps)
  end)
end)

describe("when any one call fails", function()
  it_apart("making a name, over a dead one, gives an error or the storage", function()
    local calls = probes.each_call(function(probe)
      if not support.is_windows then
        leave_dead_name()
      end
      local s = attempt(probe, make)
      assert_whole(s or assert(make()))
      assert.same({}, support.shm_names())
    end)
    support.note("%d calls in making a name", calls)
  end)

  it_apart("opening changes nothing for the holder", function()
    local handle = support.pipe()
    rig.holder(function()
      local s = make()
      handle:send(s:share())
      return s
    end)
    for _, text in ipairs { "n", handle:receive() } do
      local calls = probes.each_call(function(probe)
        assert_whole(attempt(probe, shstore.open, text) or assert(shstore.open(text)))
        assert.equal(0, rig.count_mapped())
      end)
      support.note("%d calls in opening a name", calls)
    end
  end)

  it_apart("a message is decoded, or keeps its hold", function()
    rig.set_grace(0)
    local calls = probes.each_call(function(probe)
      local s = make()
      local bytes = shstore.encode(s)
      probe:pcall(s.release, s)
      assert_whole(assert(shstore.decode(bytes)))
      assert_all_gone()
    end)
    support.note("%d calls in releasing a name that a message holds", calls)
    calls = probes.each_call(function(probe)
      local s = make()
      local bytes = shstore.encode(s)
      s:release()
      assert_whole(attempt(probe, shstore.decode, bytes) or assert(shstore.decode(bytes)))
      assert_all_gone()
    end)
    support.note("%d calls in decoding it", calls)
  end)

  it_apart("unlink removes the name, or says why not", function()
    local calls = probes.each_call(function(probe)
      local s = make()
      local removed = attempt(probe, shstore.unlink, "n")
      assert.equal(not removed, shstore.open "n" == s)
      assert_whole(s)
      collectgarbage()
    end)
    support.note("%d calls in unlink", calls)
  end)

  it_apart("opening PyTorch's segment leaves its count right", function()
    support.require_linux "the manager"
    local _, socket = rig.manager()
    support.write_file("/dev/shm/python", "\1" .. ("\0"):rep(63) .. "abc")
    local calls = probes.each_call(function(probe)
      local s = attempt(probe, pytorch.open, "uint8", socket, "/python", 3)
      assert.equal(s and 2 or 1, rig.count "python")
      if s then
        assert.equal("abc", s:bytes())
        s:release()
      end
      assert.equal(1, rig.count "python")
      assert.equal(0, rig.count_mapped())
    end)
    support.note("%d calls in opening a PyTorch segment", calls)
  end)

  it_apart("starting a manager gives an error, and leaves no child or descriptor", function()
    support.require_linux "the manager"
    posix.C.setenv("SHSTORE_MANAGER", "/bin/false", 1)
    local s = make()
    local calls = probes.each_call(function(probe)
      local ok, problem = probe:pcall(pytorch.export, s)
      assert.is_false(ok)
      assert(problem:find "manager" or problem:find "/dev/shm", problem)
    end)
    support.note("%d calls in starting the manager", calls)
  end)

  it_apart("gc removes nothing that is held, and a second gc removes the rest", function()
    rig.set_grace(0)
    local held = shstore.new("uint8", 1, { name = "held" })
    local queued = shstore.new("uint8", 1, { name = "queued" })
    shstore.encode(queued)
    queued:release()
    local calls = probes.each_call(function(probe)
      leave_dead_name()
      local outcome = support.run({ rig.program, "gc" }, { env = probe:env() })
      assert(outcome.ok or outcome.stderr:find "^shstore: ", outcome.signal)
      rig.gc()
      assert.same({ "held", "queued" }, support.shm_names())
    end)
    support.note("%d calls in gc", calls)
    held:release()
  end)

  it_apart("the manager reports it or carries on", function()
    local calls = probes.each_call(function(probe)
      leave_dead_name()
      local manager, socket = rig.manager(probe:env())
      if not socket then
        assert.equal(1, manager:wait().status)
        return rig.gc()
      end
      rig.connect(socket):register "absent"
      rig.await_removal "n"
      probe:disarm()
      assert.equal("OK", rig.connect(socket):register "absent")
    end)
    support.note("%d calls in the manager", calls)
  end)
end)
