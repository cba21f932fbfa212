-- What a worker must not inherit: positions in files, and the VM's own state.
local helpers = require "spec.pool.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

support.require_linux "inheriting files or a Lua state"

local O_RDWR = 2

local function output_of(source, start)
  local options = { env = { SHSTORE_START = start } }
  return support.start('local shstore = require "shstore" ' .. source, options):get()
end

local function read(fd, count)
  return require("spec.support.posix").read(fd, count)
end

local function open(contents, flags)
  local fd = posix.C.open(support.write_file(support.tmpdir() .. "/file", contents), flags)
  support.defer(function()
    posix.C.close(fd)
  end)
  return fd
end

helpers.all_starts(describe, "the caller's open file", function(new_pool, start)
  for mode, flags in pairs { reading = 0, updating = O_RDWR } do
    it("that is open for " .. mode .. " has a position for each process", function()
      local fd = open("abcdefgh", flags)
      assert.equal("ab", read(fd, 2))
      local pool = new_pool()
      assert.equal("c", read(fd, 1))
      assert.same({ "cde", "cde" }, pool:broadcast(read, fd, 3))
      pool:submit_to(1, helpers.crash)
      assert.same({ "cd", "fg" }, pool:broadcast(read, fd, 2))
      assert.equal("de", read(fd, 2))
    end)
  end

  it("has one position if it is in keep_fds", function()
    local fd = open("abcdefgh", 0)
    assert.equal("abc", new_pool({ keep_fds = { fd } }):call(read, fd, 3))
    assert.equal("de", read(fd, 2))
  end)

  it("loses its lock when the caller closes it", function()
    support.require_program "flock"
    local path = support.write_file(support.tmpdir() .. "/lock", "")
    local source = [[
      local ffi = require "ffi"
      ffi.cdef "int flock(int, int), fileno(void *);"
      local path = %q
      local function is_free() return io.popen("flock -n " .. path .. " echo"):read() ~= nil end
      local file = io.open(path)
      ffi.C.flock(ffi.C.fileno(file), 2)
      local pool, was_free = shstore.pool { workers = 1 }, is_free()
      file:close()
      print(was_free, is_free(), #pool)]]
    assert.equal("false\ttrue\t1\n", output_of(source:format(path), start))
  end)
end)

describe("a log that the caller opened", function()
  for _, mode in ipairs { "w", "w+", "a", "a+" } do
    it("gets every line of the caller's and the workers', with mode " .. mode, function()
      local path = support.tmpdir() .. "/log"
      local source = [[
        log = io.open(%q, %q)
        local function say(word) log:write(word, " ") log:flush() end
        say "first"
        local pool = shstore.pool { workers = 2 }
        pool:broadcast(say, "job")
        say "between"
        pool:call(say, "again")
        say "last"]]
      output_of(source:format(path, mode), "fork")
      assert.equal("first job job between again last ", support.read_file(path))
    end)
  end
end)

describe("a forked pool", function()
  local CHECK = [[
    print((select(2, pcall(pool.call, pool, function() error "plain" end)):match "plain"))
    print(pool:call(function()
      local thread, is_main = coroutine.running()
      local hooked = false
      debug.sethook(function() hooked = true end, "l")
      local traces = 0
      debug.sethook()
      jit.attach(function(what) traces = traces + (what == "stop" and 1 or 0) end, "trace")
      for _ = 1, 1000 do end
      return thread == nil or is_main, hooked, traces > 0, collectgarbage "isrunning"
    end))]]

  for place, source in pairs {
    ["a message handler"] = "xpcall(error, make)",
    ["a coroutine"] = "coroutine.wrap(make)()",
    ["a coroutine of a handler"] = "xpcall(error, function() coroutine.wrap(make)() end)",
    ["a finalizer"] = "getmetatable(newproxy(true)).__gc = make collectgarbage()",
    ["a hook"] = [[debug.sethook(function() if not pool then make() end end, "l")
      debug.sethook()]],
    ["a callback from C"] = [[require("ffi").cast("void (*)(void)", make)()]],
  } do
    it("that is made in " .. place .. " runs jobs as any other does", function()
      local make = "local pool local function make() pool = shstore.pool { workers = 1 } end\n"
      local output = output_of(make .. source .. "\n" .. CHECK, "fork")
      assert.equal("plain\ntrue\ttrue\ttrue\ttrue\n", output)
    end)
  end

  it("keeps the globals of the coroutine that made it", function()
    local pool = coroutine.wrap(function()
      setfenv(0, setmetatable({ only_there = 7 }, { __index = _G }))
      return helpers.maker "fork" { workers = 1 }
    end)()
    assert.equal(7, pool:call(load "return only_there"))
  end)

  it("that is made in a scope leaves it behind", function()
    local pool = shstore.scope(helpers.maker "fork", { workers = 1 })
    assert.is_nil(pool:call(function()
      local weak = shstore.new("int8", 1):weak()
      collectgarbage()
      return weak:lock()
    end))
  end)
end)
