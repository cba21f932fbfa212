local Queue = require "shstore.threads.queue"
local helpers = require "spec.torch7.helpers"
local shstore = require "shstore"
local support = require "spec.support"
local threads = require "shstore.threads"

local call, assert_raises = helpers.call, helpers.assert_raises

helpers.each_start(describe, "the locks and queues of threads", function(new_pool, start)
  it("are reopened by id in a worker that is older than they are", function()
    helpers.use_serializer(helpers.SHARING)
    local pool, ready = new_pool(1), shstore.new("int32", 1)
    local mutex, condition = threads.Mutex(), threads.Condition.new()
    mutex:lock()
    pool:addjob(function(mutex_id, condition_id)
      local same_mutex = threads.Mutex(tonumber(mutex_id))
      same_mutex:lock()
      ready[1] = 1
      threads.Condition(condition_id):signal()
      same_mutex:unlock()
      same_mutex:free()
      return same_mutex:id()
    end, function(id)
      assert.equal(mutex:id(), id)
    end, tostring(mutex:id()), condition:id())
    assert.equal(0, ready[1])
    repeat
      condition:wait(mutex)
    until ready[1] == 1
    pool:synchronize()
    mutex:free()
    condition:free()
  end)

  it("make a function safe, with a mutex of its own or a given one", function()
    helpers.use_serializer(helpers.SHARING)
    local pool, total = new_pool(3), shstore.new("int32", 1)
    local function bump(step)
      local before = total[1]
      total:wait(1, before, 0.0002)
      total[1] = before + step
    end
    local mutex = threads.Mutex()
    local own = threads.safe(bump)
    local sharing_one = { threads.safe(bump, mutex), threads.safe(bump, mutex) }
    for _, pair in ipairs { { own, own }, sharing_one } do
      total[1] = 0
      for job = 1, 40 do
        pool:addjob(pair[job % 2 + 1], nil, 2)
      end
      pool:synchronize()
      assert.equal(80, total[1])
    end
  end)

  it("let a safe function be called again after it raised or its worker died", function()
    local pool = new_pool(1)
    local safe = threads.safe(function(fn, ...)
      return fn(...)
    end)
    assert_raises("failed", call, pool, safe, error, "failed")
    assert_raises("died", call, pool, safe, require("spec.pool.helpers").crash)
    assert.same({ "a", nil, "c" }, { call(pool, safe, select, 1, "a", nil, "c") })
  end)

  it("run source text in a thread, which free joins", function()
    helpers.use_start(start)
    local queue = Queue(1, helpers.COPYING)
    local thread = threads.Thread(([[
      local queue = require "shstore.threads.queue"(%d)
      for i = 1, 5 do
        queue:addjob(function(...) return i, ... end, nil, require("spec.pool.helpers").pid())
      end
    ]]):format(queue:id()))
    for i = 1, 5 do
      assert.same({ i, nil, thread:id() }, { queue:dojob() })
    end
    thread:free()
    thread:free()
    assert.is_false(support.is_alive(thread:id()))
  end)

  it("can be sent as objects too", function()
    local mutex, queue = threads.Mutex(), Queue(1, helpers.COPYING)
    local id = call(new_pool(1), function()
      queue:addjob(tostring, 5)
      return mutex:id()
    end)
    assert.same({ mutex:id(), "5" }, { id, queue:dojob() })
    mutex:free()
  end)
end)

describe("an id of threads", function()
  it("keeps a mutex until it is freed, even a locked one", function()
    local holder = setmetatable({ threads.Mutex() }, { __mode = "v" })
    local id = holder[1]:id()
    support.collect()
    assert.equal(id, threads.Mutex(id):id())
    holder[1]:lock()
    holder[1]:free()
    support.collect()
    assert_raises("may have been freed", threads.Mutex, id)
  end)

  it("keeps a queue from retain until free", function()
    local function make()
      local queue = Queue(1, helpers.COPYING)
      queue:retain()
      return queue:id()
    end
    local id = make()
    support.collect()
    Queue(id):free()
    support.collect()
    assert_raises("no queue has the id", Queue, id)
  end)

  it("opens nothing of another kind", function()
    local condition = threads.Condition()
    assert_raises("no mutex has the id", threads.Mutex, condition:id())
    assert_raises("no queue has the id", Queue, condition:id())
    assert_raises("no condition has the id", threads.Condition, 2 ^ 27)
    assert_raises("id", threads.Mutex, 0.5)
    assert_raises("must be a threads.Mutex", condition.wait, condition, condition)
    assert_raises("must be a threads.Mutex", threads.safe, print, condition)
    condition:free()
  end)
end)

describe("a queue of threads", function()
  it("has the fields of Torch7's", function()
    local queue = Queue(2, helpers.SHARING)
    local function fields()
      local same = Queue(queue:id())
      return { same.size, same.serialize, same.isempty, same.isfull }
    end
    assert.same({ 2, helpers.SHARING, 1, 0 }, fields())
    queue:addjob(print)
    assert.same({ 2, helpers.SHARING, 0, 0 }, fields())
    queue:addjob(print)
    assert.same({ 2, helpers.SHARING, 0, 1 }, fields())
  end)

  it("copies or shares as its serializer does", function()
    local storage = shstore.new("int32", 1)
    for name, is_same in pairs { [helpers.COPYING] = false, [helpers.SHARING] = true } do
      local queue = Queue(1, name)
      queue:addjob(select, 1, storage)
      assert.equal(is_same, queue:dojob() == storage)
    end
  end)
end)
