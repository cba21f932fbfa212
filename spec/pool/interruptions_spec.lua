local helpers = require "spec.pool.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local new_pool = helpers.maker "fork"

--- Raises at the `nth` instruction of `work` as luajit does for Ctrl-C, and says whether it did.
local function interrupt_at(nth, work)
  local has_fired = false
  local ok, problem = pcall(function()
    debug.sethook(function()
      debug.sethook()
      has_fired = true
      error "interrupted!"
    end, "", nth)
    work()
    debug.sethook()
  end)
  assert(ok ~= has_fired, problem or "the interruption was swallowed")
  assert(ok or problem:find "interrupted!", problem)
  return has_fired
end

--- Calls `turn(interrupt)` with an interruption at each instruction of the work that it passes.
local function each_instruction(turn)
  jit.off()
  jit.flush()
  support.defer(jit.on)
  local nth, has_fired = 0, true
  while has_fired do
    nth = nth + 1
    turn(function(work)
      has_fired = interrupt_at(nth, work)
    end)
  end
  assert(nth > 10)
end

local function make_closure(value)
  local storage = shstore.new("int32", 1):fill(value)
  return function()
    return storage[1]
  end
end

--- Submits a job, and returns once its result is waiting to be collected.
local function finish_unseen(pool, ...)
  pool:poll()
  local future = pool:submit(...)
  assert(helpers.is_readable(pool:fd(), 30))
  return future
end

describe("Ctrl-C at any instruction", function()
  it("of get loses no result, even one whose decoding runs Lua code", function()
    local pool = new_pool { workers = 1 }
    each_instruction(function(interrupt)
      local future = pool:submit(make_closure, 7)
      interrupt(function()
        future:get()
      end)
      assert.equal(7, future:get()())
    end)
  end)

  it("of poll leaves later callbacks to run", function()
    local pool = new_pool { workers = 1 }
    each_instruction(function(interrupt)
      local calls = 0
      finish_unseen(pool, math.abs, 1):on_done(function() end)
      interrupt(function()
        pool:poll()
      end)
      pool
        :submit(math.abs, 1)
        :on_done(function()
          calls = calls + 1
        end)
        :get()
      assert.equal(1, calls)
    end)
  end)

  it("of call and map leaves a pool that works", function()
    local pool = new_pool()
    each_instruction(function(interrupt)
      interrupt(function()
        pool:call(math.abs, 1)
        pool:map(math.abs, { 1, 2 })
      end)
      assert.same({ 3, { 4, 5 } }, { pool:call(math.abs, -3), pool:map(math.abs, { -4, -5 }) })
    end)
  end)

  it("of a channel's receive raises", function()
    local channel = shstore.channel(1)
    each_instruction(function(interrupt)
      channel:send(make_closure(7), 0)
      interrupt(function()
        channel:receive()
      end)
    end)
  end)
end)

describe("a result with a storage", function()
  it("that was finished before the pool was killed is whole", function()
    local pool = new_pool { workers = 1 }
    local future = finish_unseen(pool, make_closure, 7)
    pool:kill()
    assert.equal(7, future:get()())
  end)

  it("is whole when a finalizer closes the pool while it is decoded", function()
    local pool = new_pool { workers = 1 }
    local future = finish_unseen(pool, function()
      return setmetatable({}, { __index = math }), shstore.new("int32", 1):fill(7)
    end)
    debug.sethook(function()
      if debug.getinfo(2, "S").source:find "serializer" then
        debug.sethook()
        pool:close()
      end
    end, "c")
    assert.equal(7, select(2, future:get())[1])
    assert.matches("closed", tostring(pool))
  end)
end)

describe("finalizers that use a pool", function()
  it("disturb no other use of it", function()
    local pool, wrong, runs = new_pool(), 0, 0
    local function plant()
      getmetatable(newproxy(true)).__gc = function()
        runs = runs + 1
        pool:submit(make_closure, 1):cancel()
        wrong = wrong + (pool:call(make_closure, -runs)() < 0 and 0 or 1)
      end
    end
    local pause = collectgarbage("setpause", 0)
    support.defer(function()
      collectgarbage("setpause", pause)
    end)
    collectgarbage()
    while runs < 200 do
      plant()
      local futures = { pool:submit(make_closure, 1), pool:submit(make_closure, 2) }
      assert(pool:call(make_closure, 3)() + futures[1]:get()() + futures[2]:get()() == 6)
    end
    collectgarbage()
    assert.equal(0, wrong)
  end)
end)
