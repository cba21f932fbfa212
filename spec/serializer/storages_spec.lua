local ffi = require "ffi"
local helpers = require "spec.serializer.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local round_trip, live_blocks = helpers.round_trip, helpers.live_blocks
local COPY, PRIVATE = { copy = true }, { shared = false }
local TEN = { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 }

local function code_of(_, _, code)
  return code
end

--- A message that is all that holds its storages, which have the values 1, 2 and so on.
local function sole_holder(method, count, beside)
  local list = { beside = beside }
  for i = 1, count do
    list[i] = shstore.from("int32", { i }, { shared = method })
  end
  local bytes = shstore.encode(list)
  for _, storage in ipairs(list) do
    storage:release()
  end
  return bytes
end

for _, method in ipairs { "heap", "fd", "name" } do
  describe(("a storage shared by %q"):format(method), function()
    local options = { shared = method }

    it("comes back to its sender on the original memory, with its views", function()
      local storage = shstore.from("float32", TEN, options)
      local mappings = shstore.stats().mappings
      local copy = round_trip { storage, storage:slice(3, 4), storage:readonly(), storage }
      assert(copy[1] == storage and copy[2] == storage:slice(3, 4) and rawequal(copy[1], copy[4]))
      assert(copy[2]:data() == storage:data() + 2)
      assert.equal(mappings, shstore.stats().mappings)
      assert.error_matches(function()
        copy[3][1] = 0
      end, "read%-only")
    end)

    it("is the same memory in an unrelated process", function()
      local storage = shstore.new("int32", { 2, 3 }, options)
      local path = support.write_file(support.tmpdir() .. "/m", shstore.encode(storage:row(2)))
      local script = [[
        local bytes = require("spec.support").read_file(...)
        assert(require("shstore").decode(bytes)):fill(7)]]
      support.start(script, { args = { path } }):get()
      assert.same({ 0, 0, 0, 7, 7, 7 }, storage:totable())
    end)

    it("keeps its type and shape when it is empty", function()
      local copy = round_trip(shstore.new("bfloat16", { 0, 4 }, options))
      assert.same({ "bfloat16", { 0, 4 }, method }, { copy:type(), copy:shape(), copy:sharing() })
    end)

    it("is held by its message until the first decode", function()
      local bytes = sole_holder(method, 1)
      local first, second = assert(shstore.decode(bytes))[1], assert(shstore.decode(bytes))[1]
      assert(first[1] == 1 and first == second)
      first:release()
      second:release()
      assert.equal("ESTALE", code_of(shstore.decode(bytes)))
    end)

    it("is let go by discard, which can be repeated", function()
      local bytes = sole_holder(method, 3)
      assert.is_true(shstore.discard(bytes))
      assert.is_true(shstore.discard(bytes))
      shstore.trim()
      assert.equal("ESTALE", code_of(shstore.decode(bytes)))
    end)

    it("is still held after a decode that failed for a name", function()
      local bytes = sole_holder(method, 2, shstore.register("a known name", {}))
      local unknown = bytes:gsub("a known name", "another name")
      assert.equal("ENOENT", code_of(shstore.decode(unknown)))
      assert.equal(2, assert(shstore.decode(bytes))[2][1])
    end)

    it("is still held after a hook failed that had seen it", function()
      local Fragile, is_broken = {}, true
      shstore.register("fragile", Fragile, {
        encode = tostring,
        decode = function()
          return assert(not is_broken)
        end,
      })
      local bytes = sole_holder(method, 2, setmetatable({}, Fragile))
      assert.equal("EINVAL", code_of(shstore.decode(bytes)))
      is_broken = false
      shstore.trim()
      assert.equal(2, assert(shstore.decode(bytes))[2][1])
    end)

    it("is not held by an encode that raised, and can still move", function()
      local before = live_blocks()
      local storage = shstore.new("int32", 4, options)
      helpers.refusal { storage, { storage:slice(), coroutine.create(print) } }
      storage:resize(8)
      storage:release()
      assert.equal(before, live_blocks())
    end)
  end)
end

describe("a message's hold on a heap storage", function()
  it("is not used up by decoding or discarding another message", function()
    local storage = shstore.from("int32", { 7 })
    local one, other = shstore.encode(storage), shstore.encode(storage)
    storage:release()
    for _ = 1, 3 do
      assert(shstore.decode(one)):release()
      shstore.discard(one)
    end
    assert.equal(7, assert(shstore.decode(other))[1])
  end)

  it("outlives its sender", function()
    local _ = shstore.new("int8", 1) -- the child shares a heap that is there already
    local bytes = support
      .fork(function()
        return sole_holder("heap", 2)
      end)
      :get()
    assert.equal(2, assert(shstore.decode(bytes))[2][1])
  end)

  it("is taken for each of 100,000 storages", function()
    local before = live_blocks()
    local bytes = sole_holder("heap", 1e5)
    assert.equal(before + 1e5, live_blocks())
    local list = assert(shstore.decode(bytes))
    local sum = 0
    for i, storage in ipairs(list) do
      sum = sum + (storage[1] == i and 1 or 0)
      storage:release()
    end
    assert.same({ 1e5, before }, { sum, live_blocks() })
  end)
end)

describe("views in one message", function()
  local ways = {
    ["by reference"] = {},
    ["of private memory"] = { placement = PRIVATE },
    ["with copy = true"] = { options = COPY },
  }
  for way, how in pairs(ways) do
    it("alias each other, " .. way, function()
      local storage = shstore.from("float32", TEN, how.placement)
      local sent = { storage, storage:slice(3, 4), storage:reinterpret("uint8") }
      local whole, part, bytes = unpack(round_trip(sent, how.options))
      assert.same(TEN, whole:totable())
      part[1] = 0
      bytes[16] = 0xc0
      assert.same({ 0, 0, -4, -4 }, { whole[3], bytes[12], whole[4], part[2] })
      assert.equal(next(how) == nil and 0 or 3, storage[3])
    end)
  end
end)

describe("a copy", function()
  it("keeps type, shape and contents, and holds nothing", function()
    local before = live_blocks()
    for _, element in ipairs(require("spec.storage.helpers").TYPES) do
      local storage = shstore.from(element, { { 1, 2, 3 }, { 4, 5, 6 } })
      local bytes = shstore.encode(storage, COPY)
      storage:release()
      assert.equal(before, live_blocks())
      local copy = assert(shstore.decode(bytes))
      assert.same({ element, { 2, 3 } }, { copy:type(), copy:shape() })
      assert.same({ 1, 2, 3, 4, 5, 6 }, copy:totable())
      copy:release()
    end
  end)

  it("is private if the original was, which stays so", function()
    local storage = shstore.from("int8", TEN, PRIVATE)
    assert.same({ false, false }, { round_trip(storage):is_shared(), storage:is_shared() })
    assert.equal(
      "heap",
      round_trip(shstore.new("int8", 1, { shared = support.FD_OR_NAME }), COPY):sharing()
    )
  end)

  it("carries only the bytes that the views cover, each once", function()
    local storage = shstore.new("uint8", 1e6, PRIVATE):fill(1)
    local views = { storage:slice(1, 1000), storage:slice(501, 1000), storage:slice(9e5, 1000) }
    local length = #shstore.encode(views)
    assert(length > 2500 and length < 2600, length)
  end)

  it("keeps wide elements aligned behind a view that starts at an odd byte", function()
    local storage = shstore.from("float64", TEN, PRIVATE)
    local sent = { storage:reinterpret("uint8"):slice(4, 10), storage:slice(2, 2) }
    local bytes, doubles = unpack(round_trip(sent))
    assert.same({ sent[1]:totable(), { 2, 3 } }, { bytes:totable(), doubles:totable() })
    assert.equal(0, tonumber(ffi.cast("uintptr_t", doubles:data()) % 8))
    assert(doubles:data "char *" == bytes:data "char *" + 5)
  end)

  it("keeps the aliasing of wrapped storages that overlap", function()
    local array = ffi.new("int32_t[4]", 1, 2, 3, 4)
    local left, right = shstore.wrap("int32", array, 3, array), shstore.wrap("int32", array + 2, 2)
    left, right = unpack(round_trip { left, right })
    right[1] = 9
    assert.same({ 9, 4, 3 }, { left[3], right[2], array[2] })
  end)

  it("is made of a string list, and refused for a channel, a mutex or a condition", function()
    assert.equal("b", round_trip(shstore.strings { "a", "b" }, COPY)[2])
    for _, make in ipairs { shstore.channel, shstore.mutex, shstore.condition } do
      assert.matches("value.it is a .*cannot be copied", helpers.refusal({ it = make() }, COPY))
    end
  end)
end)

describe("fds = true", function()
  local FDS = { fds = true }

  it("gives each descriptor once, and an empty list for none", function()
    local storage = shstore.new("int8", 4, { shared = "fd" })
    assert.same({ storage:fd() }, select(2, shstore.encode({ storage, storage:slice(2, 1) }, FDS)))
    assert.same({}, select(2, shstore.encode("nothing", FDS)))
  end)

  it("keeps them open after the sender's release, until the message is decoded", function()
    local before = support.count_descriptors()
    local storage = shstore.from("int8", TEN, { shared = "fd" })
    local bytes, fds = shstore.encode(storage, FDS)
    storage:release()
    collectgarbage()
    storage = assert(shstore.decode(bytes, { fds = fds }))
    assert.same(TEN, storage:totable())
    storage:release()
    assert.equal(before, support.count_descriptors())
  end)

  it("lets a receiver decode after the sender has gone", function()
    support.require_linux 'an "fd" storage'
    local pipe, released = support.pipe(), support.event()
    local sender = support.fork(function()
      local bytes, fds = shstore.encode(shstore.from("int8", TEN, { shared = "fd" }), FDS)
      pipe:send(("/proc/%d/fd/%d"):format(support.pid(), fds[1]))
      released:wait()
      return bytes, #fds
    end)
    local posix = require "spec.support.posix"
    local fd = posix.check(posix.C.open(pipe:receive(), 2), "open")
    released:set()
    local bytes = sender:get()
    assert.equal("ESTALE", code_of(shstore.decode(bytes)))
    assert.equal("EBADF", code_of(shstore.decode(bytes, { fds = {} })))
    local storage = assert(shstore.decode(bytes, { fds = { fd } }))
    assert.equal(0, posix.C.close(fd))
    assert.same(TEN, storage:totable())
  end)
end)
