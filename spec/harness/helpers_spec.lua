local ffi = require "ffi"
local support = require "spec.support"

describe("a forked child", function()
  it("returns its results, nils included", function()
    local child = support.fork(function()
      return support.pid(), nil, { "x" }
    end)
    assert.same({ child.pid, nil, { "x" } }, { child:get() })
  end)

  it("passes on a failed assertion", function()
    local child = support.fork(function()
      assert.equal(1, 2)
    end)
    assert.error_matches(function()
      child:get()
    end, "Expected objects to be equal")
  end)

  it("can be waited on through an event or a pipe, and killed", function()
    local ready, never, pipe = support.event(), support.event(), support.pipe()
    local child = support.fork(function()
      pipe:send { 1, 2 }
      ready:set()
      never:wait()
    end)
    ready:wait()
    assert.same({ 1, 2 }, pipe:receive())
    assert.equal("KILL", child:kill():wait().signal)
  end)
end)

describe("a script", function()
  it("gets arguments, an environment and input", function()
    local child = support.start(
      "print(...) print(arg[2], os.getenv 'COLOUR', io.read()) io.stderr:write 'bye' os.exit(3)",
      { args = { "a\n'", 2 }, env = { COLOUR = "red" } }
    )
    assert.equal("a", child:read_line())
    local outcome = child:write("hello\n"):wait()
    assert.same(
      { ok = false, status = 3, stdout = "'\t2\n2\tred\thello\n", stderr = "bye" },
      outcome
    )
  end)

  it("runs under resource limits", function()
    local outcome = support.run({ "sh", "-c", "ulimit -n" }, { limits = { nofile = 20 } })
    assert.equal("20\n", outcome.stdout)
  end)

  it("can have a small file system of its own", function()
    local directory = support.tmpdir()
    local fill = "assert(assert(io.open(..., 'w')):write(('x'):rep(2 ^ 21)))"
    local outcome =
      support.run(fill, { args = { directory .. "/f" }, tmpfs = { [directory] = 2 ^ 20 } })
    assert.matches("No space left", outcome.stderr)
    assert.same({}, support.list_directory(directory))
  end)
end)

describe("kill", function()
  it("refuses a process that is not part of the run", function()
    local stranger = support.start "io.read()"
    local pid = stranger.pid
    local refusal = support.fork(function()
      return select(2, pcall(support.kill, pid))
    end, { env = { SPEC_ROOT_PID = false } })
    assert.matches("not started by this run", refusal:get())
    assert.is_true(stranger:wait().ok)
  end)
end)

describe("assert_compiled", function()
  it("accepts a loop that becomes one trace", function()
    local values = ffi.new "double[1000]"
    support.assert_compiled(function()
      for i = 0, 999 do
        values[i] = i
      end
    end)
  end)

  it("refuses a loop that calls a C function", function()
    local getenv = os.getenv
    assert.has_error(function()
      support.assert_compiled(function()
        for _ = 1, 1000 do
          getenv "HOME"
        end
      end)
    end)
  end)
end)
