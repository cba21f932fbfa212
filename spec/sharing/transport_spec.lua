local helpers = require "spec.sharing.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local ROUNDS = 30

--- Made before the storages are, so that its workers inherit none of them.
local function new_pool(workers)
  local pool = shstore.pool { workers = workers or 1 }
  support.defer(function()
    pool:close()
  end)
  return pool
end

--- Forks a child that talks over two channels, and then runs the parent's side.
local function converse(in_child, in_parent)
  local down, up = shstore.channel(), shstore.channel()
  local child = support.fork(function()
    in_child(down, up)
    assert.equal("done", down:receive())
  end)
  in_parent(up, down)
  down:send "done"
  child:get()
end

for _, method in ipairs { "heap", "fd", "name" } do
  local function new(element_type, size)
    return shstore.new(element_type, size, { shared = method })
  end

  describe(method .. " memory", function()
    helpers.require_method(method)

    it("is filled by a child that receives it with a view", function()
      converse(function(from_parent, to_parent)
        for round = 1, ROUNDS do
          local both = assert(from_parent:receive())
          both.whole:fill(round)
          to_parent:send(both.view[1])
        end
      end, function(from_child, to_child)
        for round = 1, ROUNDS do
          local whole = new("float32", { 5, 5 })
          local view = whole:row(2)
          to_child:send { whole = whole, view = view }
          assert.same({ round, round, round }, { from_child:receive(), whole[25], view[1] })
        end
      end)
    end)

    it("arrives the same both times that a child sends it", function()
      converse(function(_, to_parent)
        for round = 1, ROUNDS do
          local s = new("int16", 3):fill(round)
          to_parent:send(s)
          to_parent:send(s)
          s:release()
        end
      end, function(from_child)
        for round = 1, ROUNDS do
          local first, second = assert(from_child:receive()), assert(from_child:receive())
          assert.is_true(first == second)
          assert.same({ "int16", method, round }, { first:type(), first:sharing(), first[3] })
        end
      end)
    end)

    it("comes back as itself, with its views, when sent to oneself", function()
      local channel = shstore.channel()
      for _ = 1, ROUNDS do
        local s = new("float32", { 5, 5 })
        local sent = { s, s:slice(2, 2), s:row(3), s:reinterpret "uint8" }
        channel:send(sent)
        for i, received in ipairs(channel:receive()) do
          assert.is_true(received == sent[i])
        end
      end
    end)

    it("is filled in place by a pool, which returns more", function()
      local pool = new_pool(2)
      for round = 1, ROUNDS do
        local given = { new("int32", 4), new("int32", 4), new("int32", 4), new("int32", 4) }
        local returned = pool:map(function(s)
          s:fill(round)
          return new("int32", 2):fill(-round)
        end, given)
        for i = 1, 4 do
          assert.same(
            { round, -round, method },
            { given[i][4], returned[i][2], returned[i]:sharing() }
          )
        end
      end
    end)

    it("is written by a child that inherits it", function()
      local s = new("int32", 1)
      local child = support.fork(function()
        s[1] = 7
      end)
      child:get()
      assert.equal(7, s[1])
    end)

    it("shows each side what the other writes after the send", function()
      converse(function(from_parent, to_parent)
        local s = from_parent:receive()
        to_parent:send "received"
        from_parent:receive()
        s[2] = s[1] + 1
        to_parent:send "written"
      end, function(from_child, to_child)
        local s = new("int32", 2)
        to_child:send(s)
        from_child:receive()
        s[1] = 5
        to_child:send "written"
        from_child:receive()
        assert.equal(6, s[2])
      end)
    end)

    it("of no elements or one keeps its type and shape through a channel and a job", function()
      local pool, channel = new_pool(), shstore.channel()
      for _, shape in ipairs { { 0 }, { 0, 4 }, { 1 } } do
        local s = new("int64", shape):fill(2 ^ 40)
        channel:send(s)
        s:release()
        local back = pool:call(function(given)
          return given:clone { shared = method }
        end, channel:receive())
        assert.same({ "int64", shape, method }, { back:type(), back:shape(), back:sharing() })
        assert.is_true(#back == 0 or back[1] == 2 ^ 40)
      end
    end)

    it("is not held after a send that raises", function()
      local s = new("int8", 1)
      local handle = s:share()
      assert.error_matches(function()
        shstore.channel():send { s, coroutine.create(print) }
      end, "coroutine")
      s:release()
      support.assert_fails("ESTALE", ".", shstore.open(handle))
    end)

    it("is let go by a worker that is killed, whose job fails", function()
      local pool, s = new_pool(), new("int32", 1)
      local handle = s:share()
      local future = pool:submit(function(given)
        given:atomic_store(1, 1)
        given:wait(1, 1)
      end, s)
      support.wait_until(function()
        return s:atomic_load(1) == 1
      end)
      support.kill(pool:pids()[1])
      future:wait()
      assert.equal("died", future:status())
      s:release()
      assert.matches("^ESTALE", helpers.open_elsewhere(handle))
    end)
  end)
end

describe("a queued name", function()
  it("lasts until it is received and dropped", function()
    local channel, before = shstore.channel(), #support.shm_names()
    local s = shstore.new("int8", 1, { shared = "name" })
    channel:send(s)
    s:release()
    assert.equal(before + 1, #support.shm_names())
    channel:receive():release()
    assert.equal(before, #support.shm_names())
  end)
end)

describe("a job", function()
  local function make_descriptors(count)
    local storages = {}
    for i = 1, count do
      storages[i] = shstore.from("int32", { i }, { shared = "fd" })
    end
    return storages
  end

  it("sees a row of a file that is mapped at an odd offset", function()
    local pool, path = new_pool(), support.tmpdir() .. "/data"
    local s = shstore.map("float32", path, { mode = "shared", offset = 4100, count = 15 })
    for i = 1, #s do
      s[i] = i
    end
    local seen = pool:call(function(row)
      return row:totable()
    end, s:reshape({ 5, 3 }):row(4))
    assert.same({ 10, 11, 12 }, seen)
  end)

  it("takes and returns more descriptors than one packet holds", function()
    local returned = new_pool():call(function(given)
      return make_descriptors(given[300][1])
    end, make_descriptors(300))
    for i = 1, 300 do
      assert.equal(i, returned[i][1])
    end
  end)

  it("that returns more descriptors than are free fails alone, and leaks none", function()
    local child = support.fork(function()
      local pool = shstore.pool { workers = 1 }
      pool:call(make_descriptors, 1)
      helpers.leave_descriptors(10)
      assert.error_matches(function()
        pool:call(make_descriptors, 100)
      end, "limit is 256")
      assert.equal(10, helpers.leave_descriptors(10))
      assert.equal(3, pool:call(make_descriptors, 3)[3][1])
      pool:close()
    end, { limits = { nofile = 256 } })
    child:get()
  end)
end)
