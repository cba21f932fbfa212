local ffi = require "ffi"
local helpers = require "spec.topics.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local code, readable = helpers.code, posix.readable

local function count_threads()
  return #support.list_directory "/proc/self/task"
end

--- Gives a function that waits for the descriptor's next edge, as nginx or Go would.
local function watch_edges(fd)
  ffi.cdef [[
    int epoll_create1(int flags);
    int epoll_ctl(int epoll, int operation, int fd, void *event);
    int epoll_wait(int epoll, void *events, int most, int milliseconds);
  ]]
  local ADD, EDGES_OF_INPUT = 1, 0x80000001
  local epoll, event = ffi.C.epoll_create1(0), ffi.new("uint32_t[4]", { EDGES_OF_INPUT, 0 })
  support.defer(function()
    posix.C.close(epoll)
  end)
  assert.equal(0, ffi.C.epoll_ctl(epoll, ADD, fd, event))
  return function()
    return ffi.C.epoll_wait(epoll, event, 1, 10000) == 1
  end
end

local KINDS = {
  channel = {
    make = function(options)
      return shstore.channel(8, options)
    end,
    put = "send",
  },
  topic = {
    make = function(options)
      return shstore.topic { keep = 8, name = options and options.name }
    end,
    put = "publish",
  },
}

for kind, case in pairs(KINDS) do
  local function put(source, value)
    assert(source[case.put](source, value))
  end

  describe("the descriptor of a " .. kind, function()
    it("is readable from when there is a value until a receive has timed out", function()
      local source = case.make()
      put(source, 0)
      local fd = source:fd()
      assert.equal(fd, source:fd())
      for i = 1, 500 do
        put(source, i)
        assert.equal(i - 1, source:receive(0))
        assert.is_true(readable(fd))
        assert.equal(i, source:receive(0))
        assert.equal("ETIMEDOUT", code(source:receive(0)))
        assert.is_false(readable(fd))
        put(source, i)
        assert.is_true(readable(fd))
      end
    end)

    it("wakes an event loop for every value of an unrelated program", function()
      local name = support.unique_name()
      local source, replies = case.make { name = name }, shstore.channel(1)
      local fd = source:fd()
      local sender = support.start(
        [[
          local shstore, name, put, handle = require "shstore", ...
          local source, replies = assert(shstore.open(name)), assert(shstore.open(handle))
          for i = 1, 300 do
            source[put](source, i)
            assert(replies:receive() == i)
          end
        ]],
        { args = { name, case.put, replies:share() } }
      )
      local last = 0
      while last < 300 do
        assert(readable(fd, 30))
        for _, value in ipairs(helpers.drain(source)) do
          last = value
          replies:send(value)
        end
      end
      sender:get()
    end)

    it("has an edge for a value that comes just as a receive times out", function()
      local source, taken, COUNT = case.make(), shstore.new("int32", 1), 300
      local await_edge = watch_edges(source:fd())
      local sender = support.fork(function()
        for i = 1, COUNT do
          put(source, i)
          for _ = 1, 2e4 do -- a wake-up would come too late for the race
            if taken:atomic_load(1) == i then
              break
            end
          end
          taken:wait(1, i - 1)
        end
      end)
      while taken[1] < COUNT do
        assert(await_edge(), "the loop was not told of a value")
        for value in
          function()
            return (source:receive(0))
          end
        do
          taken:atomic_store(1, value)
          taken:notify(1)
        end
      end
      sender:get()
    end)

    it("has a thread only once it is asked for, and until the release", function()
      local source, before = case.make(), count_threads()
      put(source, 1)
      helpers.drain(source)
      assert.equal(before, count_threads())
      local descriptors = shstore.stats().descriptors
      source:fd()
      assert.is_true(count_threads() > before)
      assert.equal(descriptors + 1, shstore.stats().descriptors)
      assert.matches("watched", support.error_of(source.share, source, "name"))
      local during = count_threads()
      source:release()
      support.wait_until(function()
        return count_threads() == during - 1
      end, "the thread to end")
    end)

    it("is a forked child's own, and keeps its watchers asleep until there is a value", function()
      local source, children = case.make(), {}
      local fd = source:fd()
      for i = 1, 3 do
        children[i] = support.fork(function()
          assert(source:receive(0) == nil)
          return readable(source:fd(), 30)
        end)
      end
      helpers.wait_asleep(unpack(children))
      children[1]:kill():wait()
      assert.is_false(readable(fd))
      support
        .fork(function()
          put(source, 1)
        end)
        :get()
      assert.same({ true, true, true }, { children[2]:get(), children[3]:get(), readable(fd, 30) })
    end)
  end)
end

describe("a descriptor", function()
  it("stays readable once its channel is closed", function()
    local channel = shstore.channel()
    local fd = channel:fd()
    support
      .fork(function()
        channel:close()
      end)
      :get()
    assert.is_true(readable(fd, 30))
    assert.equal("EPIPE", code(channel:receive(0)))
    assert.is_true(readable(fd))
  end)

  it("follows one object's place in a topic", function()
    local first = shstore.topic()
    local second = helpers.reopen(first)
    local first_fd, second_fd = first:fd(), second:fd()
    first:publish(1)
    helpers.drain(first)
    assert.same({ false, true }, { readable(first_fd), readable(second_fd) })
    second:release()
    first:publish(2)
    assert.is_true(readable(first_fd))
  end)
end)
