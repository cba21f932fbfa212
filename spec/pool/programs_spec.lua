local helpers = require "spec.pool.helpers"
local support = require "spec.support"

-- spec/windows/pool_spec.lua has the counterparts.
support.require_linux "a POSIX shell"

local function run(command)
  os.execute(command)
end

-- Gives a command that sleeps, under `wrapper`, and a function that waits for the sleeper's pid.
local function sleeper(wrapper)
  local path = support.tmpdir() .. "/pid"
  return ("%s sh -c 'echo $$ >%s; exec sleep 100'"):format(wrapper or "", path),
    function()
      return support.wait_until(function()
        return tonumber((support.read_file(path) or ""):match "(%d+)\n")
      end, "the program to start")
    end
end

local function assert_survives(pid)
  support.kill(pid, "STOP")
  support.wait_state(pid, "T")
  support.kill(pid)
end

helpers.all_starts(describe, "a job's program", function(new_pool, start)
  local function start_caller(source, ...)
    local prelude = 'local pool = require("shstore").pool { workers = 1 } '
    local options = { env = { SHSTORE_START = start }, group = true, args = { ... } }
    return support.start(prelude .. source, options)
  end

  local RUN = "pool:call(function(command) os.execute(command) end, ...)"

  -- timeout(1) puts itself in a process group of its own.
  for _, wrapper in ipairs { "", "timeout 100" } do
    it("ends with its worker, however that is killed " .. wrapper, function()
      local pool = new_pool { workers = 2 }
      local others_command, others_pid = sleeper(wrapper)
      pool:submit_to(2, run, others_command)
      for _, kill in ipairs {
        function(future)
          future:cancel { kill = true }
        end,
        function()
          support.kill(pool:pids()[1], "SEGV")
        end,
        function()
          assert.is_true(support.is_alive(others_pid()))
          pool:kill()
        end,
      } do
        local command, await_pid = sleeper(wrapper)
        local future = pool:submit_to(1, run, command)
        local pid = await_pid()
        kill(future)
        support.wait_gone(pid)
      end
      support.wait_gone(others_pid())
    end)
  end

  it("ends at job_timeout", function()
    local pool = new_pool { workers = 1, job_timeout = 0.05 }
    local future = pool:submit(run, (sleeper()))
    assert.is_true(future:wait() and future:status() == "timeout")
    support.wait_until(function()
      return #support.descendants(tonumber(os.getenv "SPEC_ROOT_PID")) == 3
    end, "only this process and the pool's to be left")
  end)

  for whom, sign in pairs { ["the caller"] = 1, ["the caller's whole group"] = -1 } do
    it("ends when " .. whom .. " is killed", function()
      local command, await_pid = sleeper()
      local caller = start_caller(RUN, command)
      local pid = await_pid()
      support.kill(sign * caller.pid)
      support.wait_gone(pid)
      caller:wait()
    end)
  end

  it("outlives a killed worker if it called setsid, and any worker that ends in peace", function()
    for how, wrapper in pairs { kill = "setsid", close = "" } do
      local pool = new_pool { workers = 1 }
      local command, await_pid = sleeper(wrapper)
      pool:call(run, command .. " &")
      local pid = await_pid()
      pool[how](pool)
      assert_survives(pid)
    end
  end)

  it("obeys SIGINT and SIGTERM, which its worker does not", function()
    local pool = new_pool { workers = 1 }
    for _, signal in ipairs { "INT", "TERM" } do
      local command, await_pid = sleeper()
      local future = pool:submit(run, command)
      local pid = await_pid()
      support.kill(pool:pids()[1], signal)
      support.kill(pid, signal)
      future:get()
    end
  end)

  it("is not reached by signals to the caller's group", function()
    local command, await_pid = sleeper()
    local caller = start_caller(
      [[require("ffi").cdef "int sigblock(int);" require("ffi").C.sigblock(-1)]] .. RUN,
      command
    )
    local pid = await_pid()
    for _, signal in ipairs { "INT", "TERM", "HUP", "QUIT", "USR1" } do
      support.kill(-caller.pid, signal)
    end
    assert_survives(pid)
    caller:get()
  end)

  it("is stopped by Ctrl-Z, and goes on with the caller", function()
    local command, await_pid = sleeper()
    local caller = start_caller(RUN, command)
    await_pid()
    local family = support.descendants(caller.pid)
    for _, step in ipairs { { "TSTP", "T" }, { "CONT", "S" } } do
      support.kill(-caller.pid, step[1])
      for _, pid in ipairs(family) do
        support.wait_state(pid, step[2])
      end
    end
    support.kill(await_pid())
    caller:get()
  end)

  it("reads and sets up the caller's terminal", function()
    support.require_program "script"
    local script = support.write_file(
      support.tmpdir() .. "/ask.lua",
      [[require("shstore").pool({ workers = 1 }):call(function()
        os.execute 'stty -echo && read word && echo "heard $word"'
      end)]]
    )
    local words = { "script", "-qec", support.luajit .. " " .. script, "/dev/null" }
    local terminal = support.start(words, { env = { SHSTORE_START = start, SHELL = "/bin/sh" } })
    terminal:write "this\n"
    repeat
    until terminal:read_line():find "heard this"
    terminal:get()
  end)
end)
