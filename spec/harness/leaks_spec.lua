local support = require "spec.support"

local function run_spec(body, env)
  local template = 'local support = require "spec.support" it("is careless", function() %s end)'
  local source = template:format(body)
  local path = support.write_file(support.tmpdir() .. "/careless_spec.lua", source)
  local busted = { support.luajit, "spec/support/busted.lua", path }
  return support.run(busted, { cwd = support.root, env = env or { SPEC_SETTLE = 0 } })
end

local function assert_fails(pattern, outcome)
  assert.equal(1, outcome.status)
  assert.matches(pattern, outcome.stdout)
  assert.matches("is careless", outcome.stdout)
end

describe("the harness", function()
  it("passes a spec that leaves only garbage", function()
    assert.is_true(run_spec('io.open "LICENSE"').ok)
  end)

  it("fails a spec that leaks a descriptor", function()
    local target = support.is_windows and "File" or "/.*/LICENSE"
    local outcome = run_spec '_G.kept = io.open "LICENSE"'
    assert_fails(("leaked descriptor %%d+ %%(%s%%)"):format(target), outcome)
  end)

  it("fails a spec that leaves a child unreaped", function()
    local body = "support.wait_gone(support.fork(function() end).pid)"
    assert_fails("leaked process %d+ %(not reaped%)", run_spec(body))
  end)

  it("fails a spec that leaves an orphan running", function()
    local orphan = [[require("spec.support").start "require('spec.support').event():wait()"]]
    assert_fails("leaked process", run_spec(("support.start(%q):get()"):format(orphan)))
  end)

  it("fails a spec that leaks heap bytes", function()
    local body = '_G.kept = require("shstore").new("uint8", 100)'
    assert_fails("leaked %d+ heap bytes in 1 block", run_spec(body))
  end)

  it("fails a spec that leaks a name", function()
    support.require_linux "/dev/shm"
    local body = 'support.write_file("/dev/shm/" .. support.unique_name(), "")'
    assert_fails("leaked name spec%-", run_spec(body))
  end)

  it("passes over the names that NVIDIA's driver leaves", function()
    support.require_linux "/dev/shm"
    local path = support.write_file("/dev/shm/cuda.shm." .. support.unique_name(), "")
    local names = support.shm_names()
    os.remove(path)
    assert.same({}, names)
  end)

  it("leaves another run's names alone", function()
    support.require_linux "/dev/shm"
    local path = support.write_file("/dev/shm/" .. support.unique_name(), "mine")
    assert.is_true(run_spec("assert.same({}, support.shm_names())").ok)
    assert.equal("mine", support.read_file(path))
    os.remove(path)
  end)

  it("fails a spec that hangs", function()
    assert_fails("Hung", run_spec "jit.off() support.allow_seconds(0) support.event():wait()")
  end)

  it("names the spec that crashed", function()
    assert_fails("Ended by signal 9", run_spec "support.kill(support.pid())")
  end)
end)
