local ffi = require "ffi"
local scope = require "shstore.scope"
local shstore = require "shstore"
local support = require "spec.support"

local function new()
  return shstore.new("int32", { 4, 2 })
end

local function is_live(storage)
  return (pcall(storage.size, storage))
end

local function depth()
  local opened = scope.open()
  scope.close(opened)
  return opened - 1
end

describe("shstore.scope", function()
  it("passes arguments and results, nils included", function()
    local function count(...)
      return select("#", ...), ...
    end
    assert.same({ 4, 3, nil, 2, nil }, { count(shstore.scope(count, nil, 2, nil)) })
    assert.equal(
      7,
      shstore.scope(setmetatable({}, {
        __call = function()
          return 7
        end,
      }))
    )
    assert.matches("fn must be a function, got 5", support.error_of(shstore.scope, 5))
  end)

  it("releases whatever way made the storage", function()
    local outer, path = new(), support.tmpdir() .. "/a.npy"
    local channel, weak, handle = shstore.channel(), outer:weak(), outer:share()
    assert(outer:save(path))
    assert(channel:send(outer))
    local made
    shstore.scope(function()
      made = {
        new(),
        shstore.from("uint8", { 1 }),
        shstore.from_buffer("uint8", "ab"),
        shstore.wrap("uint8", ffi.new "uint8_t[2]", 2),
        shstore.FloatStorage(3),
        outer:clone(),
        outer:new(2),
        outer:row(1),
        outer:slice(1, 2),
        outer:slice(),
        outer:reshape(8),
        outer:reinterpret "uint8",
        outer:readonly(),
        weak:lock(),
        assert(shstore.open(handle)),
        assert(shstore.load(path)),
        assert(shstore.map("uint8", path)),
        (assert(channel:receive())),
        (shstore.decode(shstore.encode(outer))),
      }
    end)
    for i, storage in ipairs(made) do
      assert.is_false(is_live(storage), i)
    end
    assert.equal(8, #outer)
  end)

  it("is open only inside its function, and not in a worker that was forked there", function()
    local is_open, in_worker = shstore.scope(function()
      local pool = shstore.pool { workers = 1, start = "fork" }
      support.defer(function()
        pool:close()
      end)
      return scope.is_open(),
        pool:call(function()
          return require("shstore.scope").is_open()
        end)
    end)
    assert.same({ true, false, false }, { is_open, in_worker, scope.is_open() })
  end)

  it("frees the memory with no collection", function()
    local before = support.live_bytes()
    collectgarbage "stop"
    support.defer(function()
      collectgarbage "restart"
    end)
    shstore.scope(function()
      new():row(1)
      assert.is_true(shstore.stats().live_bytes > before)
    end)
    assert.equal(before, shstore.stats().live_bytes)
  end)

  it("names the scope and keep to whoever comes too late", function()
    local late, by_hand
    shstore.scope(function()
      late, by_hand = new(), new():release()
    end)
    for _, use in ipairs {
      function()
        return late[1]
      end,
      function()
        late[1] = 1
      end,
      function()
        return #late
      end,
      function()
        late:row(1)
      end,
      function()
        late:keep()
      end,
      function()
        late:data()
      end,
      function()
        late:atomic_add(1, 1)
      end,
      function()
        new():copy(late)
      end,
    } do
      assert.matches("scopes_spec.lua:%d+: .*released.*scope.*keep", support.error_of(use))
    end
    late:release()
    assert.matches("scope.*keep", support.error_of(late.size, late))
    assert.matches("self is a released storage$", support.error_of(by_hand.size, by_hand))
  end)

  it("spares results, also as keys and values of deep or cyclic tables", function()
    local dropped
    local direct, nested, keyed = shstore.scope(function()
      dropped = new()
      local deep = { dropped:row(2) }
      for _ = 1, 50000 do
        deep = { next = deep }
      end
      deep.self = deep
      return new(), deep, { [new()] = true }
    end)
    while nested.next do
      nested = nested.next
    end
    assert.same({ 8, 2, 8 }, { #direct, #nested[1], #next(keyed) })
    assert.is_false(is_live(dropped))
  end)

  it("spares the error value, and raises it unchanged", function()
    local dropped, raised
    local ok, problem = pcall(shstore.scope, function()
      dropped, raised = new(), { inside = { new() } }
      error(raised)
    end)
    assert.is_false(ok)
    assert.equal(raised, problem)
    assert.equal(8, #problem.inside[1])
    assert.is_false(is_live(dropped))
    assert.same({ false }, { pcall(shstore.scope, error) })
    assert.equal(0, depth())
  end)

  it("passes survivors to the enclosing scope, and never releases what is kept", function()
    local survivor, kept, view
    shstore.scope(function()
      survivor = shstore.scope(function()
        kept = new():keep()
        view = kept:row(1)
        kept:set(new())
        return new()
      end)
      assert.is_true(is_live(survivor))
      assert.is_false(is_live(view))
    end)
    assert.is_false(is_live(survivor))
    assert.equal(8, #kept)
  end)

  it("leaves alone what it only resized, set or passed through", function()
    local resized, set = new(), new()
    shstore.scope(function()
      shstore.scope(function()
        resized:resize(100)
        set:set(shstore.from("int32", { 5 }))
        return resized, set
      end)
    end)
    assert.same({ 100, 5 }, { #resized, set[1] })
  end)

  it("releases no channel, lock, string list or weak reference", function()
    local outer, channel, mutex, strings, weak = new(), nil, nil, nil, nil
    shstore.scope(function()
      channel, mutex, strings = shstore.channel(), shstore.mutex(), shstore.strings { "a" }
      weak = outer:weak()
    end)
    assert(channel:send(1))
    assert(mutex:lock())
    mutex:unlock()
    assert.same({ "a", 8 }, { strings[1], #weak:lock() })
  end)

  it("cannot take a storage's memory from under a wrap that it owns", function()
    local wrapped = shstore.scope(function()
      local owner = new():fill(7)
      return shstore.wrap("int32", owner:data(), 8, owner)
    end)
    new():fill(9)
    assert.equal(7, wrapped[1])
    assert.equal(7, shstore.wrap("int32", wrapped:data(), 1, new():release())[1])
  end)

  it("lets the collector take what it drops, and stays small", function()
    local outer = new()
    local before = support.live_bytes()
    shstore.scope(function()
      new()
      assert.equal(before, support.live_bytes())
      local kibibytes = collectgarbage "count"
      for _ = 1, 200000 do
        outer:row(1):release()
      end
      support.collect()
      assert.is_true(collectgarbage "count" - kibibytes < 500)
    end)
  end)

  it("releases thousands of members", function()
    local outer, views = new(), {}
    shstore.scope(function()
      for i = 1, 5000 do
        views[i] = outer:row(1)
        outer:row(2):release()
      end
    end)
    for _, view in ipairs(views) do
      assert.is_false(is_live(view))
    end
  end)

  it("leaves loops compiled", function()
    local outer = new()
    support.assert_compiled(function()
      shstore.scope(function()
        local row = outer:row(1)
        for i = 1, 2000 do
          scope.close(scope.open())
          row[1] = i
        end
      end)
    end)
    local function double(i)
      return 2 * i
    end
    support.assert_compiled(function()
      for i = 1, 2000 do
        outer[1] = shstore.scope(double, i)
      end
    end)
    local function make_and_view()
      shstore.new("int32", 8):slice(2, 2)
      shstore.new("int32", 8):release()
    end
    collectgarbage "stop" -- a finalizer would end the recording
    support.defer(function()
      collectgarbage "restart"
    end)
    support.assert_compiled(function()
      for _ = 1, 2000 do
        shstore.scope(make_and_view)
      end
    end)
  end)
end)

describe("a scope in a coroutine", function()
  it("may yield, and has only what its own coroutine made", function()
    local outer, made = new(), { {}, {}, {} }
    local function make(list)
      for _ = 1, 300 do -- enough to be compiled
        list[#list + 1] = outer:row(1)
      end
      list[#list + 1] = new()
    end
    local function count_live(list)
      local count = 0
      for _, storage in ipairs(list) do
        count = count + (is_live(storage) and 1 or 0)
      end
      return count
    end
    local scoped = coroutine.wrap(function()
      shstore.scope(function()
        make(made[1])
        coroutine.yield()
        make(made[1])
      end)
    end)
    shstore.scope(function()
      scoped()
      coroutine.wrap(make)(made[2])
      make(made[3])
    end)
    assert.same({ 301, 301, 0 }, { count_live(made[1]), count_live(made[2]), count_live(made[3]) })
    scoped()
    assert.same({ 602, 0 }, { #made[1], count_live(made[1]) })
  end)

  it("that is abandoned holds nothing, and is not inherited by a later one", function()
    local before = support.live_bytes()
    for _ = 1, 50 do
      coroutine.wrap(function()
        assert.equal(0, depth())
        shstore.scope(function()
          coroutine.yield(new())
        end)
      end)()
      collectgarbage()
    end
    assert.equal(0, depth())
    assert.equal(before, support.live_bytes())
  end)
end)

describe("what the library holds for later", function()
  it("belongs to no scope until it is adopted, once", function()
    local members, storage
    shstore.scope(function()
      members, storage = scope.gather(new)
      assert.is_nil((scope.gather(os.time)))
    end)
    assert.is_true(is_live(storage))
    shstore.scope(function()
      scope.adopt(members)
      shstore.scope(scope.adopt, members)
      assert.is_true(is_live(storage))
    end)
    assert.is_false(is_live(storage))
  end)

  it("can be released as a scope would", function()
    local members, dropped, kept = scope.gather(function()
      return new(), new():keep()
    end)
    local single = new()
    scope.release(members)
    scope.release(single)
    scope.release(kept)
    assert.matches("scope.*keep", support.error_of(dropped.size, dropped))
    assert.matches("scope.*keep", support.error_of(single.size, single))
    assert.equal(8, #kept)
  end)

  it("can be lent to a scope, and released by whichever comes first", function()
    local first, by_scope = scope.gather(new)
    local second, by_list = scope.gather(new)
    shstore.scope(function()
      scope.adopt_each(first)
      scope.adopt_each(second)
      scope.release(second)
      assert.same({ true, false }, { is_live(by_scope), is_live(by_list) })
    end)
    assert.is_false(is_live(by_scope))
  end)

  it("can be made outside the scope", function()
    local storage
    shstore.scope(function()
      storage = scope.outside(new)
      scope.open() -- left open, as by an error
    end)
    assert.same({ 8, 0 }, { #storage, depth() })
  end)
end)
