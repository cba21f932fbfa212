local helpers = require "spec.pool.helpers"
local support = require "spec.support"

local PRELUDE = [[
  local ffi, shstore, helpers = require "ffi", require "shstore", require "spec.pool.helpers"
  ffi.cdef "void *signal(int, void *); int close(int); int pipe(int *); int sigblock(int);"
  local start = os.getenv "START"
  io.stdout:setvbuf "line"
]]

helpers.each_start(describe, "a pool in its host", function(new_pool, start)
  local function start_script(source, options)
    options = options or {}
    options.env = { START = start }
    return support.start(PRELUDE .. source, options)
  end

  it("ends with its parent, whether workers are idle, spinning, blocked or in init", function()
    local parent = start_script [[
      local gate = helpers.gate()
      local pool = shstore.pool { workers = 4, start = start, init = function()
        if shstore.worker().restarts > 0 then helpers.pass(gate) end
      end }
      pool:submit_to(2, function() gate:atomic_add(1, 1) while true do end end)
      pool:submit_to(3, helpers.pass, gate)
      pool:submit_to(4, helpers.crash)
      while gate:atomic_load(1) < 3 do gate:wait(2, 0, 0.001) end
      print "ready"
      io.read()
    ]]
    parent:read_line()
    local family = support.descendants(parent.pid)
    assert.equal(5, #family)
    parent:kill()
    for _, pid in ipairs(family) do
      support.wait_gone(pid)
    end
    parent:wait()
  end)

  it("lets one Ctrl-C interrupt get, while the workers carry on in silence", function()
    local parent = start_script(
      [[
      local pool, gate = shstore.pool { workers = 2, start = start }, helpers.gate()
      for _ = 1, 1000 do pool:call(os.time) end
      local future = pool:submit(helpers.pass, gate, "finished")
      print(pcall(function() print "waiting" return future:get() end))
      helpers.open(gate)
      print(future:get())
    ]],
      { group = true }
    )
    parent:read_line()
    support.wait_state(parent.pid, "S")
    support.kill(-parent.pid, "INT")
    assert.matches("^false.*interrupted", parent:read_line())
    assert.equal("finished", parent:read_line())
    assert.same({ true, "" }, { parent:wait().ok, parent:wait().stderr })
  end)

  it("leaves a SIGTERM for the whole group to the caller", function()
    support.require_linux "SIGTERM"
    local parent = start_script(
      [[
      local pool, gate = shstore.pool { workers = 1, start = start }, helpers.gate()
      local pid, future = pool:pids()[1], pool:submit(helpers.pass, gate)
      ffi.C.sigblock(2 ^ 14)
      print "ready"
      io.read()
      helpers.open(gate)
      future:get()
      print(pid == pool:call(helpers.pid))
    ]],
      { group = true }
    )
    parent:read_line()
    support.kill(-parent.pid, "TERM")
    parent:write "\n"
    assert.equal("true", parent:read_line())
    parent:get()
  end)

  for name, setup in pairs {
    ["ignores SIGCHLD"] = 'ffi.C.signal(17, ffi.cast("void *", 1))',
    ["handles SIGCHLD"] = 'ffi.cdef "int getpid();" ffi.C.signal(17, ffi.C.getpid)',
    ["has closed descriptors 0 to 2"] = support.is_windows
        and 'ffi.cdef "int _close(int);" for fd = 0, 2 do ffi.C._close(fd) end'
      or "for fd = 0, 2 do ffi.C.close(fd) end",
  } do
    it("works when the host " .. name, function()
      if name:find "SIGCHLD" then
        support.require_linux "SIGCHLD"
      end
      start_script(setup .. [[
        local pool = shstore.pool { workers = 2, start = start }
        pool:broadcast(print, "to wherever standard output leads")
        assert(select(2, pcall(pool.call, pool, helpers.crash)):find(helpers.CRASHED))
        assert(pool:call(math.abs, -1) == 1)
        pool:close()
      ]]):get()
    end)
  end

  it("lets go of the caller's pipes, so that closing one ends its reader", function()
    support.require_linux "cat"
    local output = start_script([[
      local cat = io.popen("cat", "w")
      local pool = shstore.pool { workers = 2, start = start }
      cat:write "through\n"
      cat:close()
      pool:close()
    ]]):get()
    assert.equal("through\n", output)
  end)

  it("keeps only the pipes in keep_fds, and reuses the number of no other", function()
    support.require_linux "keep_fds"
    local output = start_script([[
      local kept, lost = ffi.new "int[2]", ffi.new "int[2]"
      ffi.C.pipe(kept)
      ffi.C.pipe(lost)
      local pool = shstore.pool { workers = 1, start = start, keep_fds = { kept[1] } }
      print(pool:call(function(a, b)
        ffi.cdef "long write(int, const char *, long);"
        local _ = { io.tmpfile(), io.tmpfile(), io.tmpfile(), io.tmpfile() }
        return tonumber(ffi.C.write(a, "x", 1)), tonumber(ffi.C.write(b, "x", 1))
      end, kept[1], lost[1]))
    ]]):get()
    assert.equal("1\t-1\n", output)
  end)

  it("writes buffered output once, from the caller and from workers", function()
    local path = support.tmpdir() .. "/log"
    local output = start_script(([[
      io.stdout:setvbuf "full"
      io.write "before "
      local pool = shstore.pool { workers = 1, start = start }
      pool:call(function()
        io.write "job "
        shstore.worker().log = io.open(%q, "w")
        shstore.worker().log:write "kept"
      end)
      pool:close()
      io.write "after"
    ]]):format(path)):get()
    assert.same(
      { "before ", "job ", "after" },
      { output:match "before ", output:match "job ", output:match "after$" }
    )
    assert.equal(#"before job after", #output)
    assert.equal("kept", support.read_file(path))
  end)

  it("finalizes the caller's garbage once, in the caller", function()
    local output = start_script([[
      local caller = helpers.pid()
      local function report() print(helpers.pid() == caller) end
      local function noisy() return ffi.gc(ffi.new "int[1]", report) end
      collectgarbage "stop"
      noisy()
      local kept = noisy()
      local pool = shstore.pool { workers = 2, start = start }
      assert(not collectgarbage "isrunning")
      pool:broadcast(collectgarbage)
      pool:submit(function() os.exit(0, true) end):wait()
      pool:close()
      return kept
    ]]):get()
    assert.equal("true\ntrue\n", output)
  end)

  it("does not move the offset of a file that the caller is reading", function()
    local path = support.write_file(support.tmpdir() .. "/lines", ("line\n"):rep(5000))
    local file = assert(io.open(path))
    file:read()
    new_pool():submit(os.exit, 0):wait()
    assert.equal(5 * 4999, #file:read "*a")
    file:close()
  end)

  it("finds modules on a path that the caller extended, and their objects in init", function()
    local directory = support.tmpdir()
    support.write_file(
      directory .. "/shape.lua",
      [[
      local Shape = {}
      Shape.__index = Shape
      function Shape:area() return self.side ^ 2 end
      return Shape
    ]]
    )
    local output = start_script(([[
      package.path = %q .. "/?.lua;" .. package.path
      local square = setmetatable({ side = 3 }, require "shape")
      local pool = shstore.pool { workers = 1, start = start, init = function()
        shstore.worker().area = square:area()
      end }
      print(pool:call(function() return shstore.worker().area, type(require "shape") end))
    ]]):format(directory)):get()
    assert.equal("9\ttable\n", output)
  end)

  it("makes no system call for jobs in steady state, nor for poll", function()
    support.require_program "strace"
    if support.sanitized then
      pending "a sanitizer's allocator makes system calls of its own"
    end
    local log = support.tmpdir() .. "/log"
    local script = support.write_file(log .. ".lua", PRELUDE .. [[
      local pool, gate = shstore.pool { workers = 2, start = start }, helpers.gate()
      local function make() return shstore.new("uint8", 4096):fill(1) end
      local function run(jobs) for _ = 1, jobs do pool:call(make):release() end end
      pool:submit(helpers.pass, gate)
      run(30000)
      io.open "/jobs begin"
      run(3000)
      pool:fd()
      io.open "/polls begin"
      for _ = 1, 1000 do pool:poll() end
      io.open "/polls end"
      pool:kill()
    ]])
    -- Sleeping and waking, and LuaJIT's own memory, are all that is left out.
    local traced = "trace=!futex,sched_getaffinity,brk,mprotect,mremap,munmap,mmap,madvise"
    local command =
      { "strace", "-f", "--seccomp-bpf", "-e", traced, "-o", log, support.luajit, script }
    support.start(command, { env = { START = start } }):get()
    local jobs, polls =
      support.read_file(log):match "jobs begin[^\n]*\n(.*)polls begin[^\n]*\n(.*)polls end"
    assert.is_true(select(2, jobs:gsub("\n", "")) < 30, jobs)
    assert.not_matches("\n", polls)
  end)
end)

describe("the default number of workers", function()
  local SCRIPT = 'io.write(#require("shstore").pool())'

  it("follows the affinity", function()
    support.require_program "taskset"
    local cpu = support.read_file("/proc/self/status"):match "Cpus_allowed_list:%s*(%d+)"
    assert.equal("1", support.start({ "taskset", "-c", cpu, support.luajit, "-e", SCRIPT }):get())
  end)

  -- The files are stand-ins, mounted over the real ones for that process alone.
  local function count_under(version, parent_quota)
    local root = support.tmpdir()
    support.start({ "mkdir", "-p", root .. "/outer/inner" }):get()
    local mount = ("30 20 0:30 / %s rw - %s\n"):format(root, version.mount)
    for directory, quota in pairs { ["/outer"] = parent_quota, ["/outer/inner"] = version.none } do
      for name, format in pairs(version.files) do
        support.write_file(root .. directory .. "/" .. name, format:format(quota))
      end
    end
    support.write_file(root .. "/mountinfo", mount)
    support.write_file(root .. "/cgroup", version.group .. "/outer/inner\n")
    local shell =
      'for f in cgroup mountinfo; do mount --bind "$0/$f" /proc/$$/$f || exit 99; done; exec "$@"'
    local outcome =
      support.run { "unshare", "-m", "sh", "-c", shell, root, support.luajit, "-e", SCRIPT }
    if outcome.status == 99 or outcome.stderr:find "unshare" then
      pending "mounting is not permitted here"
    end
    return tonumber(outcome.stdout)
  end

  for name, version in pairs {
    ["version 1"] = {
      mount = "cgroup cgroup rw,cpu,cpuacct",
      group = "3:cpu,cpuacct:",
      files = { ["cpu.cfs_quota_us"] = "%s\n", ["cpu.cfs_period_us"] = "100000\n" },
      none = "-1",
    },
    ["version 2"] = {
      mount = "cgroup2 cgroup2 rw",
      group = "0::",
      files = { ["cpu.max"] = "%s 100000\n" },
      none = "max",
    },
  } do
    it("follows the quota of an enclosing control group, " .. name, function()
      local cpus = count_under(version, version.none)
      if cpus < 2 then
        pending "there is only one CPU"
      end
      assert.same({ 1, 2 }, { count_under(version, 100000), count_under(version, 150000) })
    end)
  end
end)
