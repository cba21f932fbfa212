local gates = require "spec.pool.helpers"
local helpers = require "spec.torch7.helpers"
local shstore = require "shstore"
local support = require "spec.support"
local threads = require "shstore.threads"

local call, assert_raises = helpers.call, helpers.assert_raises

local function nothing() end

local function thread_id()
  return _G.__threadid
end

helpers.each_start(describe, "starting threads", function(new_pool, start)
  it("runs each init function in each worker, and gives the last one's results", function()
    local pool, results = new_pool(3, function(id)
      _G.trail = "first " .. id
      return "dropped"
    end, function(id)
      return id, _G.__threadid, _G.trail
    end)
    table.sort(results, function(a, b)
      return a[1] < b[1]
    end)
    assert.same({ { 1, 1, "first 1" }, { 2, 2, "first 2" }, { 3, 3, "first 3" } }, results)
    assert.same({ 3, false, true }, { pool.N, pool:specific(), pool:isrunning() })
    assert.is_nil(_G.__threadid)
  end)

  it("gives an empty list for each worker if there is no init function", function()
    assert.same({ {}, {} }, select(2, new_pool(2)))
  end)

  it("decodes an init function only once the one before has run", function()
    local Class = {}
    shstore.register("spec.threads.Class", Class)
    local object = setmetatable({}, Class)
    local _, results = new_pool(1, function()
      require("shstore").register("spec.threads.Class", { __index = { name = "the worker's" } })
    end, function()
      return object.name
    end)
    assert.same({ { "the worker's" } }, results)
  end)

  it("raises an init function's error, and leaves no process", function()
    local problem = assert_raises("[thread 2 callback] ", new_pool, 2, function(id)
      assert(id ~= 2, "no data")
    end)
    assert.matches("no data\nstack traceback:", problem)
    assert.same({}, (support.descendants()))
  end)

  it("keeps the name of the file that a function came from", function()
    local _, results = new_pool(1, function()
      return debug.getinfo(1, "S").source, os.execute "exit 0"
    end)
    assert.equal(debug.getinfo(1, "S").source, results[1][1])
    assert.is_true(results[1][2] == 0 or results[1][2] == true)
  end)

  it("inherits globals only by forking", function()
    _G.callers_global = true
    support.defer(function()
      _G.callers_global = nil
    end)
    local _, results = new_pool(1, function()
      return _G.callers_global == true
    end)
    assert.equal(start == "fork", results[1][1])
  end)
end)

helpers.each_start(describe, "jobs of threads", function(new_pool)
  it("get their arguments, nil included, and fresh copies of their upvalues", function()
    local pool, counter = new_pool(1), { count = 0 }
    local function job(...)
      counter.count = counter.count + 1
      return counter.count, select("#", ...), ...
    end
    assert.same({ 1, 3, "a", nil, "c" }, { call(pool, job, "a", nil, "c") })
    assert.same({ 1, 0 }, { call(pool, job) })
    assert.equal(0, counter.count)
  end)

  it("go to the worker that they name in specific mode", function()
    local pool, ran = new_pool(3), {}
    pool:addjob(nothing, function()
      ran.earlier = true
    end)
    pool:specific(true)
    assert.is_true(ran.earlier and pool:specific())
    for round = 1, 60 do
      local id = round % 3 + 1
      pool:addjob(id, thread_id, function(found)
        ran[#ran + 1] = assert(found == id)
      end)
    end
    assert_raises("thread index expected", pool.addjob, pool, nothing)
    assert_raises("thread index expected", pool.acceptsjob, pool, 4)
    pool:specific(false)
    assert.equal(60, #ran)
    assert_raises("function callback expected", pool.addjob, pool, 1, nothing)
  end)

  it("raise with the worker and a traceback, and leave the pool usable", function()
    local pool = new_pool(1)
    pool:addjob(function()
      local function culprit()
        error "bad sample"
      end
      culprit()
    end, error)
    local problem = assert_raises("[thread 1 callback] ", pool.dojob, pool)
    assert.matches("bad sample\nstack traceback:.*in function 'culprit'", problem)
    assert.is_nil(problem:find "worker.lua")
    assert.is_false(pool:haserror() or pool:hasjob())
    pool:addjob(nothing, function()
      error "bad batch"
    end)
    problem = assert_raises("[thread 1 endcallback] ", pool.synchronize, pool)
    assert.matches("bad batch\nstack traceback:", problem)
    assert.equal(1, call(pool, thread_id))
  end)

  it("raise for what cannot be sent, in either direction", function()
    local pool = new_pool(1)
    local pointer = require("ffi").new "float *"
    assert_raises("argument 1 is cdata or a ctype (float *)", call, pool, nothing, pointer)
    assert_raises("job's upvalue pointer", call, pool, function()
      return pointer
    end)
    assert.is_false(pool:hasjob())
    pool:addjob(coroutine.create, nothing, nothing)
    local problem = assert_raises("[thread 1 callback] ", pool.dojob, pool)
    assert.matches("result 1 is a coroutine", problem)
    assert.equal(1, call(pool, thread_id))
  end)

  it("fail alone when a worker dies, whose successor runs the init functions again", function()
    helpers.use_serializer(helpers.SHARING)
    local weights = shstore.from("int32", { 7 })
    local pool = new_pool(1, function()
      _G.weight = weights[1]
    end)
    weights:release()
    pool:addjob(gates.crash)
    assert_raises(
      "[thread 1 callback] died: " .. require("spec.pool.helpers").CRASHED,
      pool.dojob,
      pool
    )
    assert.same({ 7, 1 }, { call(pool, function()
      return _G.weight, _G.__threadid
    end) })
  end)

  it("copy storages both ways by default, with their aliasing, but not channels", function()
    local storage, channel = shstore.from("int32", { 1, 2 }), shstore.channel()
    local pool = new_pool(1, function()
      storage[1] = 10
    end)
    local function job(view)
      _G.kept = _G.kept or shstore.new("int32", 1)
      _G.kept[1], view[1] = _G.kept[1] + 1, 20
      channel:send(storage:totable())
      return _G.kept
    end
    local first = call(pool, job, storage:slice(2, 1))
    assert.same({ 1, 20 }, channel:receive(0))
    assert.equal(2, call(pool, job, storage:slice(2, 1))[1])
    assert.same({ 1, 1, 2 }, { first[1], storage[1], storage[2] })
    assert.equal(storage, shstore.decode(shstore.encode(storage)))
  end)

  it("leave alone how a hook's own message travels, while they are being encoded", function()
    local storage, channel, Noisy = shstore.new("int32", 1), shstore.channel(), {}
    shstore.register("spec.torch7.Noisy", Noisy, {
      encode = function()
        assert(channel:send(storage))
        return true
      end,
      decode = nothing,
    })
    require("shstore.threads.serialization")
      .as_module("threads.serialize")
      .save(setmetatable({}, Noisy))
    assert.equal(storage, channel:receive(0))
    shstore.register("spec.torch7.Noisy", {})
  end)

  it("share storages under threads.sharedserialize, in the pools made after", function()
    local storage, earlier = shstore.new("int32", 1), new_pool(1)
    helpers.use_serializer(helpers.SHARING)
    assert.equal(helpers.SHARING, threads.Threads.serialization())
    local function bump()
      storage[1] = storage[1] + 1
      return storage
    end
    call(earlier, bump)
    assert.equal(storage, call(new_pool(1, bump), bump))
    assert.equal(2, storage[1])
  end)

  it("go through a serializer of the program's own", function()
    local directory, path = support.tmpdir(), package.path
    support.write_file(
      directory .. "/counting.lua",
      [[
      local shstore, counting = require "shstore", { loads = 0 }
      function counting.save(value) return { shstore.encode(value, { functions = true }) } end
      function counting.load(saved)
        counting.loads = counting.loads + 1
        return shstore.decode(saved[1], { functions = true })
      end
      return counting
    ]]
    )
    package.path = directory .. "/?.lua;" .. path
    support.defer(function()
      package.path, package.loaded.counting = path, nil
    end)
    helpers.use_serializer "counting"
    local function loads(...)
      return require("counting").loads, ...
    end
    local pool, results = new_pool(1, loads)
    assert.same({ { 1, 1 } }, results)
    assert.same({ 2, "argument" }, { call(pool, loads, "argument") })
    assert.equal(2, require("counting").loads)
  end)
end)

describe("a pool of threads", function()
  local function new_sharing_pool(...)
    helpers.use_serializer(helpers.SHARING)
    local pool, results = threads(...)
    support.defer(function()
      pool:terminate()
    end)
    return pool, results
  end

  local function await_sleep()
    for _, pid in ipairs((support.descendants())) do
      support.wait_state(pid, "S")
    end
  end

  it("is made by the module, by its class and by new", function()
    for _, make in ipairs { threads, threads.new, threads.Threads, threads.Threads.new } do
      local pool = make(1)
      assert.equal(1, call(pool, thread_id))
      pool:terminate()
    end
  end)

  it("refuses bad arguments by name", function()
    assert_raises("the number of threads", threads, 0)
    assert_raises("init function 2 must be a function", threads, 1, nothing, "setup")
    local file = io.stdout
    assert_raises("init function 1's upvalue file is a file", threads, 1, function()
      return file
    end)
    local pool = new_sharing_pool(1)
    assert_raises("endcallback expected", pool.addjob, pool, nothing, 5)
    assert_raises("boolean expected", pool.specific, pool, 1)
    assert_raises("no job is under way", pool.dojob, pool)
    assert_raises("with a colon", pool.addjob, nothing)
    helpers.use_start "thread"
    assert_raises("SHSTORE_START must be", threads, 1)
    helpers.use_serializer "string"
    assert_raises("save and load", threads, 1)
  end)

  it("gives the init results in finishing order", function()
    local gate, first = gates.gate(), shstore.new("int32", 1)
    local _, results = new_sharing_pool(2, function(id)
      if id == 2 then
        first[1] = gates.pid()
        gates.open(gate)
      else
        gates.pass(gate)
        require("spec.support").wait_state(first[1], "S")
      end
      return id
    end)
    assert.same({ { 2 }, { 1 } }, results)
  end)

  it("accepts jobs until N wait, and then makes room by running callbacks", function()
    local pool, gate, called = new_sharing_pool(2), gates.gate(), 0
    local function add()
      pool:addjob(gates.pass, function()
        called = called + 1
      end, gate)
    end
    add()
    add()
    gates.await_arrivals(gate, 2)
    for _ = 1, 2 do
      assert.is_true(pool:acceptsjob())
      add()
    end
    assert.is_false(pool:acceptsjob())
    gates.open(gate)
    assert.equal(0, called)
    for _ = 1, 20 do
      add()
    end
    assert.is_true(called >= 18)
    pool:synchronize()
    assert.equal(24, called)
  end)

  for _, case in ipairs { { run = 4 }, { run = 3, id = 2 } } do
    local mode = case.id and "specific" or "normal"
    it("blocks workers while N results wait, in " .. mode .. " mode", function()
      local pool, gate = new_sharing_pool(2), gates.gate()
      gates.open(gate)
      pool:specific(case.id ~= nil)
      for _ = 1, case.run + 2 do
        support.wait_until(function()
          return pool:acceptsjob(case.id)
        end, "room for a job")
        pool:addjob(unpack({ case.id, gates.pass, nothing, gate }, case.id and 1 or 2, 4))
      end
      for taken = 0, 2 do
        gates.await_arrivals(gate, case.run + taken)
        await_sleep()
        assert.equal(case.run + taken, gate[1])
        assert.equal(taken > 0, pool:acceptsjob(case.id))
        pool:dojob()
      end
    end)
  end

  it("runs one callback for each dojob, in finishing order", function()
    local pool, order, gate_of = new_sharing_pool(3), {}, {}
    for job = 1, 3 do
      gate_of[job] = gates.gate()
      pool:addjob(function(gate)
        gates.pass(gate)
        gate:atomic_add(1, 1)
      end, function()
        order[#order + 1] = job
      end, gate_of[job])
      gates.await_arrivals(gate_of[job], 1)
    end
    for _, job in ipairs { 2, 3, 1 } do
      gates.open(gate_of[job])
      gates.await_arrivals(gate_of[job], 2)
      await_sleep()
    end
    for count = 1, 3 do
      assert.same({ count - 1, true }, { #order, pool:hasjob() })
      pool:dojob()
    end
    assert.same({ { 2, 3, 1 }, false }, { order, pool:hasjob() })
  end)

  it("lets callbacks yield and add jobs", function()
    local pool = new_sharing_pool(1)
    local next_result = coroutine.wrap(function()
      pool:addjob(tostring, function(result)
        pool:addjob(tostring, coroutine.yield, 2)
        coroutine.yield(result)
      end, 1)
      pool:synchronize()
      return "end"
    end)
    assert.same({ "1", "2", "end" }, { next_result(), next_result(), next_result() })
  end)

  it("finishes its jobs and callbacks when it is terminated, and then refuses more", function()
    local pool, called = new_sharing_pool(2), 0
    for _ = 1, 4 do
      pool:addjob(nothing, function()
        called = called + 1
      end)
    end
    pool:terminate()
    assert.same({ 4, false, {} }, { called, pool:isrunning(), (support.descendants()) })
    pool:terminate()
    pool:synchronize()
    for _, method in ipairs { "addjob", "dojob", "hasjob", "acceptsjob", "specific" } do
      assert_raises("thread system is not running", pool[method], pool)
    end
  end)

  it("is not terminated just after an error, but is by an error on the way", function()
    local pool = new_sharing_pool(1)
    pool:addjob(error, nil, "first")
    assert_raises("first", pool.dojob, pool)
    pool:terminate()
    assert.is_true(pool:isrunning())
    pool:addjob(error, nil, "second")
    assert_raises("second", pool.terminate, pool)
    assert.same({ false, {} }, { pool:isrunning(), (support.descendants()) })
  end)

  it("is terminated when it is collected, but not by a forked child", function()
    local called = false
    local holder = { (threads(1)) }
    holder[1]:addjob(nothing, function()
      called = true
    end)
    local function drop()
      holder[1] = nil
      jit.flush()
      collectgarbage()
      return called
    end
    assert.is_false(support.fork(drop):get())
    assert.is_true(drop())
    assert.same({}, (support.descendants()))
  end)

  it("holds no result once its callback has run", function()
    local pool = new_sharing_pool(2)
    local weak = call(pool, shstore.new, "uint8", 100):weak()
    support.collect()
    assert.is_true(weak:expired())
  end)
end)
