local helpers = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local error_of = support.error_of

--- Gives a function that writes a module where the pools made from now on look for it.
local function module_writer()
  local directory, path, names = support.tmpdir(), package.path, {}
  package.path = directory .. "/?.lua;" .. path
  support.defer(function()
    package.path = path
    for name in pairs(names) do
      package.loaded[name] = nil
    end
    rawset(_G, "tick", nil)
  end)
  return function(name, source)
    names[name] = true
    support.write_file(("%s/%s.lua"):format(directory, name), source)
  end
end

local function rules(version)
  return ("return { version = function() return %d end }"):format(version)
end

local function version()
  return require("rules").version()
end

local function everywhere(pool, value)
  return #pool == 0 and { value } or { value, value }
end

local function for_any_pool(new_pool)
  local write, pool

  before_each(function()
    write = module_writer()
    write("rules", rules(1))
    pool = new_pool { scoped = true }
    assert.same(everywhere(pool, 1), pool:broadcast(version))
  end)

  it("gives the new code to jobs, however they name the module", function()
    local module = require "rules"
    for wanted = 2, 3 do
      write("rules", rules(wanted))
      assert.equal(pool, pool:reload "rules")
      assert.same(everywhere(pool, wanted), pool:broadcast(version))
      assert.equal(wanted, pool:call(module.version))
      assert.equal(
        wanted,
        pool:call(function()
          return module.version()
        end)
      )
    end
  end)

  it("loads each module once, with the new versions of the others", function()
    write("game", 'return { rules = require "rules", memory = require("shstore").new("int8", 1) }')
    write("rules", "tick = (tick or 0) + 1 " .. rules(2))
    pool:reload("game", "rules")
    local seen = pool:broadcast(function()
      local game = require "game"
      local first = game.memory[1]
      game.memory:release()
      return { game.rules == require "rules", game.rules.version(), first, _G.tick }
    end)
    assert.same(everywhere(pool, { true, 2, 0, 1 }), seen)
  end)

  it("raises for a module that fails, and keeps all the old ones and their globals", function()
    write("script", "function tick() return 1 end")
    pool:reload "script"
    write("script", "function tick() return 2 end")
    write("rules", rules(2))
    write("syntax", "return return")
    write("raises", 'require "needed"')
    write("needed", 'error "not yet"')
    local problems = { syntax = "syntax.lua:1:", raises = "not yet", absent = "not found" }
    for name, problem in pairs(problems) do
      local expected = ("cannot reload '%s': .*%s"):format(name, problem)
      assert.matches(expected, error_of(pool.reload, pool, "script", "rules", name))
      local seen = pool:broadcast(function()
        return version() + _G.tick()
      end)
      assert.same(everywhere(pool, 2), seen)
    end
    write("needed", "")
    pool:reload("rules", "raises")
    assert.same(everywhere(pool, 2), pool:broadcast(version))
  end)

  it("reloads in the caller too, or in none, if that runs ranges", function()
    local together, old = pool:with { caller = true }, require "rules"
    local function versions_in_ranges(module)
      local seen = shstore.new("int32", 100)
      together:parallel_for(#seen, function(first, last)
        seen:slice(first, last - first + 1):fill(module.version())
      end)
      return { seen[1], seen[#seen], pool:call(module.version) }
    end
    write("rules", 'assert(not require("shstore").worker(), "in a worker") ' .. rules(2))
    assert.matches("in a worker", error_of(together.reload, together, "rules"))
    assert.equal(old, require "rules")
    write("rules", rules(3))
    together:reload "rules"
    assert.same({ 3, 3, 3 }, versions_in_ranges(require "rules"))
    assert.same({ 1, 1, 1 }, versions_in_ranges(old))
  end)

  it("is no job to stats or poll, and leaves the collector as it was", function()
    pool:poll()
    local before = pool:stats()
    pool:reload "rules"
    assert.same({ before, 0, true }, { pool:stats(), pool:poll(), collectgarbage "isrunning" })
  end)

  it("refuses what it cannot load", function()
    assert.matches("name must be a string, got nil", error_of(pool.reload, pool))
    assert.matches("name must be a string, got 1", error_of(pool.reload, pool, "rules", 1))
    assert.matches("the pool itself is using it", error_of(pool.reload, pool, "shstore.pool"))
    assert.matches("the pool is closed", error_of(pool.reload, pool:close(), "rules"))
  end)
end

describe("pool:reload with no workers", function()
  for_any_pool(function(options)
    options.workers = 0
    return helpers.maker()(options)
  end)
end)

helpers.all_starts(describe, "pool:reload", for_any_pool)

helpers.all_starts(describe, "pool:reload in workers", function(new_pool)
  local write

  before_each(function()
    write = module_writer()
    write("rules", rules(1))
  end)

  it("comes after the running jobs, and before all that wait", function()
    local pool, gate, waiting = new_pool(), helpers.gate(), {}
    pool:broadcast(version)
    local function after_gate()
      return helpers.pass(gate, version())
    end
    local running = { pool:submit(after_gate), pool:submit(after_gate) }
    helpers.await_arrivals(gate, 2)
    for i = 1, 20 do
      waiting[i] = pool:with({ priority = "high" }):submit(version)
    end
    write("rules", rules(2))
    local opener = helpers.open_when_waiting(gate)
    pool:reload "rules"
    assert.same({ 1, 1 }, { running[1]:get(), running[2]:get() })
    for i = 1, 20 do
      assert.equal(2, waiting[i]:get())
    end
    opener:get()
  end)

  it("gives replacements and their init the same code, whatever becomes of the files", function()
    write("other", rules(1))
    assert(require "rules" and require "other")
    local pool = new_pool {
      max_jobs = 1,
      init = function()
        shstore.worker().in_init = version()
      end,
    }
    write("rules", rules(2))
    write("other", "assert(require('shstore').worker().in_init) " .. rules(3))
    pool:reload("other"):reload "rules"
    assert.same({ 1, 0 }, { version(), pool:stats().restarts })
    write("rules", "error 'half saved'")
    write("other", "")
    assert.matches("half saved", error_of(pool.reload, pool, "rules"))
    pool:broadcast(version)
    local seen = pool:broadcast(function()
      return { version(), require("other").version(), shstore.worker().in_init }
    end)
    assert.same(everywhere(pool, { 2, 3, 2 }), seen)
  end)

  it("keeps the old code everywhere if one worker fails, crashes or hangs", function()
    local pool = new_pool()
    pool:reload "rules"
    for action, problem in pairs {
      ['error "only here"'] = "worker 2: cannot reload 'rules': .*only here",
      ['require("spec.pool.helpers").crash()'] = "worker 2 died: " .. helpers.CRASHED,
      ['require("shstore").new("int32", 1):wait(1, 0)'] = "timed out",
    } do
      local source = 'if require("shstore").worker().id == 2 then %s end %s'
      write("rules", source:format(action, rules(2)))
      local view = pool:with { timeout = problem == "timed out" and 0.05 or nil }
      assert.matches(problem, error_of(view.reload, view, "rules"))
      assert.same({ 1, 1 }, pool:broadcast(version))
    end
  end)

  it("mends workers that an earlier reload has kept from starting", function()
    local pool = new_pool { init = version }
    for _, action in ipairs { 'error "typo"', "os.exit(3)" } do
      for broken = 1, 2 do
        write("rules", ("return { version = function() %s end }"):format(action))
        pool:reload "rules"
        for id = 1, broken do
          pool:submit_to(id, os.exit, 1):wait()
        end
        write("rules", rules(broken))
        assert.same({ broken, broken }, pool:reload("rules"):broadcast(version))
      end
    end
  end)

  it("finds a module that only the workers can", function()
    local directory = support.tmpdir()
    local pool = new_pool {
      init = function()
        package.path = directory .. "/?.lua;" .. package.path
      end,
    }
    support.write_file(directory .. "/hidden.lua", "return 7")
    assert.same({ 7, 7 }, pool:reload("hidden"):broadcast(require, "hidden"))
  end)
end)
