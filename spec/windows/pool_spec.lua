-- What spec/pool checks with a shell, signals and process groups, in the terms of Windows.
local helpers = require "spec.pool.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local error_of, new_pool = support.error_of, helpers.maker "spawn"

local SLEEPER = [[
  local ffi = require "ffi"
  ffi.cdef "int GetCurrentProcessId(void); void Sleep(int);"
  local file = io.open(%q, "w")
  file:write(ffi.C.GetCurrentProcessId(), "\n")
  file:close()
  ffi.C.Sleep(100000)]]

-- Gives a job that starts a program and returns, and a function that waits for the program's pid.
local function sleeper()
  local path, luajit = support.tmpdir() .. "/pid", support.luajit
  local function start()
    local words = { luajit, "-e", SLEEPER:format(path) }
    require("spec.support.windows.launch").program(words, { 0, 1, 2 }, {})
  end
  return start,
    function()
      return support.wait_until(function()
        return tonumber((support.read_file(path) or ""):match "(%d+)%s")
      end, "the program to start")
    end
end

local function start_program(pool, id)
  local job, await_pid = sleeper()
  pool:submit_to(id or 1, job):get()
  return await_pid()
end

describe("a job's program", function()
  it("ends with its worker, however that is killed", function()
    local pool = new_pool { workers = 2 }
    local others = start_program(pool, 2)
    for _, kill in ipairs {
      function()
        pool:with({ timeout = 0.01 }):submit_to(1, helpers.pass, helpers.gate()):wait()
      end,
      function()
        pool:submit_to(1, helpers.crash):wait()
      end,
      function()
        support.kill(pool:pids()[1], "TERM")
      end,
      function()
        assert.is_true(support.is_alive(others))
        pool:kill()
      end,
    } do
      local pid = start_program(pool)
      kill()
      support.wait_gone(pid)
    end
    support.wait_gone(others)
  end)

  it("ends with the supervisor", function()
    local pool = new_pool { workers = 1 }
    local pid = start_program(pool)
    support.kill(pool:call(helpers.supervisor_pid))
    support.wait_gone(pid)
  end)

  it("outlives a pool that is closed", function()
    local pool = new_pool { workers = 1 }
    local pid = start_program(pool)
    pool:close()
    support.kill(pid, "STOP")
    support.wait_state(pid, "T")
    support.kill(pid)
    support.wait_gone(pid)
  end)
end)

describe("a pool on Windows", function()
  it("ends with its caller, even while its supervisor is suspended", function()
    local caller = support.start [[
      local pool = require("shstore").pool { workers = 2 }
      print(pool:call(require("spec.pool.helpers").supervisor_pid))
      io.read()]]
    support.kill(tonumber(caller:read_line()), "STOP")
    local family = support.descendants(caller.pid)
    assert.equal(3, #family)
    caller:kill():wait()
    for _, pid in ipairs(family) do
      support.wait_gone(pid)
    end
  end)

  it("leaves Ctrl-C to the caller", function()
    local caller = support.start [[
      local helpers = require "spec.pool.helpers"
      local pool, gate = require("shstore").pool { workers = 2 }, helpers.gate()
      local future = pool:submit(helpers.pass, gate, "finished")
      print(pcall(function() print "waiting" return future:get() end))
      helpers.open(gate)
      print(future:get(), pool:stats().restarts)]]
    caller:read_line()
    support.wait_state(caller.pid, "S")
    for _, pid in ipairs(support.descendants(caller.pid)) do
      support.kill(pid, "INT")
    end
    caller:kill "INT"
    assert.matches("^false.*interrupted", caller:read_line())
    assert.equal("finished\t0", caller:read_line())
    assert.same({ true, "" }, { caller:wait().ok, caller:wait().stderr })
  end)

  it("gives the caller's output and error streams to its workers, and no other handle", function()
    local source = [[
      local file = assert(io.open(..., "w"))
      local pool = require("shstore").pool { workers = 1 }
      file:close()
      assert(os.remove(...))
      pool:call(function() io.write "out" io.stderr:write "error" end)
      pool:kill()]]
    local outcome = support.run(source, { args = { support.tmpdir() .. "/held" } })
    assert.same({ true, "out", "error" }, { outcome.ok, outcome.stdout, outcome.stderr })
  end)

  it("passes any bytes of package.path to its workers", function()
    local usual = package.path
    support.defer(function()
      package.path = usual
    end)
    package.path = usual .. ';a b\\\\"c\\";%PATH%^&\n\t\255é\\'
    assert.equal(
      package.path,
      new_pool({ workers = 1 }):call(function()
        return package.path
      end)
    )
  end)

  it("has more workers than one wait can watch", function()
    support.allow_seconds(240)
    local pool = new_pool { workers = 66 }
    for _, id in ipairs { 1, 66 } do
      pool:submit_to(id, helpers.crash)
      assert.equal(
        1,
        pool
          :submit_to(id, function()
            return shstore.worker().restarts
          end)
          :get()
      )
    end
  end)

  it("ends select when the supervisor dies", function()
    local pool = new_pool { workers = 1 }
    local supervisor = pool:call(helpers.supervisor_pid)
    local future = pool:submit(helpers.pass, helpers.gate())
    assert.is_nil(shstore.select({ future }, 0.01))
    support.kill(supervisor)
    assert.equal(1, shstore.select { future })
    assert.equal("died", future:status())
  end)

  it("names the alternative to what needs a fork or a descriptor", function()
    local function refusal(...)
      return (error_of(...):gsub("not available on Windows", "absent"))
    end
    for _, start in ipairs { "fork", "fresh" } do
      assert.matches(start .. '" is absent; use "spawn"', refusal(shstore.pool, { start = start }))
    end
    assert.matches("keep_fds is absent; open", refusal(shstore.pool, { keep_fds = { 1 } }))
    local pool = new_pool { workers = 0 }
    assert.matches("event loops are absent; use pool:poll.*shstore.select", refusal(pool.fd, pool))
  end)

  it("says why its program did not start", function()
    local program = support.build .. "/bin/shstore.exe"
    assert.matches("cannot run absent.*No such file", error_of(new_pool, { luajit = "absent" }))
    assert.matches("could not start: .*unknown option", error_of(new_pool, { luajit = program }))
  end)
end)

describe("a host that is not luajit.exe", function()
  local function copy(from, to)
    support.write_file(to, assert(support.read_file(from)))
  end

  local function install_game()
    local folder = posix.mkdtemp(support.tmpdir() .. "/my game XXXXXX")
    copy(support.luajit, folder .. "/game.exe")
    copy(support.luajit:gsub("[^/]*$", "lua51.dll", 1), folder .. "/lua51.dll")
    return folder
  end

  it("has the shstore program for its workers, with the host's own LuaJIT", function()
    local folder = install_game()
    local script = support.write_file(
      folder .. "/main.lua",
      [[
      local shstore = require "shstore"
      local function look()
        local win32 = require "spec.support.windows.win32"
        local path = require("ffi").new "uint16_t[1024]"
        win32.GetModuleFileNameW(win32.GetModuleHandleA "lua51.dll", path, 1024)
        return require("spec.support.posix").program():match "[^/]*$" .. " " .. win32.narrow(path)
      end
      local pool = shstore.pool { workers = 1 }
      print(pool:call(look))
      print(pool:call(function() return shstore.pool({ workers = 1 }):call(look) end))]]
    )
    local first, nested =
      support.start({ folder .. "/game.exe", script }):get():match "(.-)\n(.-)\n"
    assert.matches("^shstore%.exe .*my game [^\\]*\\lua51%.dll$", first)
    assert.equal(first, nested)
  end)

  it("is told what to do if the program is missing", function()
    local folder = install_game()
    copy(support.build .. "/bin/shstore.dll", folder .. "/shstore.dll")
    local script = support.write_file(
      folder .. "/main.lua",
      [[
      package.cpath = ... .. "/?.dll"
      require("shstore").pool { workers = 1 }]]
    )
    local outcome = support.run { folder .. "/game.exe", script, folder }
    assert.matches("cannot find the shstore program.*beside the library", outcome.stderr)
  end)
end)
