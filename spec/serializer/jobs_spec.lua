local helpers = require "spec.serializer.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local function new_pool(options)
  local pool = shstore.pool(options or { workers = 1 })
  support.defer(function()
    pool:kill()
  end)
  return pool
end

describe("a job", function()
  it("with no upvalues is reused, until it changes its own environment", function()
    local pool = new_pool()
    local function job(spoils)
      local worker, self = require("shstore").worker(), debug.getinfo(1, "f").func
      local is_reused = worker.last == self
      worker.last = self
      if spoils then
        setfenv(1, {})
      end
      return is_reused
    end
    local reused = { pool:call(job), pool:call(job, true), pool:call(job), pool:call(job) }
    assert.same({ false, true, false, true }, reused)
  end)

  it("is refused at once for a file among its upvalues, with nothing held", function()
    local pool = new_pool()
    local before = helpers.live_blocks()
    local log = { sinks = { shstore.new("int8", 1), io.stdout } }
    local ok, problem = pcall(pool.submit, pool, function()
      return log
    end)
    log.sinks[1]:release()
    assert.same({ false, before }, { ok, helpers.live_blocks() })
    assert.matches("upvalue log.sinks[2] is a file", problem, 1, true)
  end)

  it("that returns a coroutine fails with the path to it, and its worker lives", function()
    local pool = new_pool()
    local pids = pool:pids()
    local _, problem = pcall(pool.call, pool, function()
      return 1, { task = coroutine.create(print) }
    end)
    assert.matches("result 2.task is a coroutine", problem, 1, true)
    assert.equal(pids[1], pool:call(support.pid))
  end)
end)

describe("the init of a spawned worker", function()
  it("can use an object whose class comes from a module that it has not loaded", function()
    local directory, path = support.tmpdir(), package.path
    support.write_file(
      directory .. "/squares.lua",
      [[
      local Square, log = {}, io.stderr
      Square.__index = Square
      function Square:area() return self.side ^ 2, log end
      return { Square = Square }]]
    )
    package.path = directory .. "/?.lua;" .. path
    finally(function()
      package.path, package.loaded.squares = path, nil
    end)
    local square = setmetatable({ side = 3 }, require("squares").Square)
    local pool = new_pool {
      workers = 1,
      start = "spawn",
      init = function()
        shstore.worker().area = square:area()
      end,
    }
    assert.equal(
      9,
      pool:call(function()
        return shstore.worker().area
      end)
    )
  end)
end)
