local gpu = require "spec.cuda.gpu"
local shstore = require "shstore"
local support = require "spec.support"

local cuda, MiB = shstore.cuda, gpu.MiB

local function receive(link)
  return assert(shstore.decode(link:receive()))
end

-- Holds what it is sent until it is told to let go, and then answers with the first value.
local function holder(link)
  local storage = receive(link)
  link:ask "holding"
  local first = storage[1]
  storage:release()
  link:ask(first)
end

local function exporter(link)
  local storage = gpu.from("int32", { 1, 2, 3 })
  link:ask { handle = storage:share(), message = shstore.encode(storage) }
  return storage:totable()
end

describe("sharing a device storage", function()
  it(
    "carries type, shape and view, and each side sees the other's later writes",
    gpu.case(function()
      local peer = gpu.peer(function(link)
        local row = assert(shstore.open(link:receive()))
        link:ask { row:type(), row:shape(), row:device(), row:sharing(), row:totable() }
        link:ask(row:totable())
        row:fill(8)
      end)
      local storage = gpu.from("float16", { { 1, 2 }, { 3, 4 } })
      assert.same(
        { "float16", { 2 }, "cuda:0", "cuda", { 3, 4 } },
        peer:ask(storage:row(2):share())
      )
      storage[4] = 5
      assert.same({ 3, 5 }, peer:ask "read")
      peer:send "write"
      peer.child:get()
      assert.same({ 1, 2, 8, 8 }, storage:totable())
    end)
  )

  it(
    "keeps views aliased, and works for empty and single storages and twice over",
    gpu.case(function()
      local peer = gpu.peer(function(link)
        local got, again = receive(link), receive(link)
        got.whole:fill(4)
        assert.equal(got.whole, again)
        assert.is_false(pcall(got.fixed.fill, got.fixed, 0))
        return got.part:totable(), got.empty:shape(), got.empty:device(), got.one[1]
      end)
      local whole, empty, one = gpu.new("int32", 5), gpu.new("int8", { 0, 4 }), gpu.new("int64", 1)
      local part, fixed = whole:slice(2, 2), whole:readonly()
      one[1] = 2 ^ 40
      peer:send(
        shstore.encode { whole = whole, part = part, fixed = fixed, empty = empty, one = one }
      )
      peer:send(shstore.encode(whole))
      assert.same({ { 4, 4 }, { 0, 4 }, "cuda:0", 2 ^ 40 }, { peer.child:get() })
      assert.same({ 4, 4 }, part:totable())
    end)
  )

  it(
    "gives a process its own memory back, even after it has released it",
    gpu.case(function()
      local storage = gpu.from("int32", { 1, 2 })
      assert.equal(storage, shstore.open(storage:share()))
      assert.equal(storage, shstore.decode(shstore.encode(storage)))
      local address, first, second =
        gpu.address(storage), shstore.encode(storage), shstore.encode(storage)
      collectgarbage()
      local weak = storage:weak()
      storage:release()
      assert.is_true(weak:expired())
      local back = assert(shstore.decode(first))
      assert.equal(back, shstore.decode(second))
      assert.equal(back, shstore.open(back:share()))
      assert.not_equal(address, gpu.address(gpu.new("int32", 2)))
      assert.same({ address, { 1, 2 } }, { gpu.address(back), back:totable() })
      assert.equal(0, cuda.stats().imported_blocks)
    end)
  )

  it(
    "makes a handle stale once the memory is gone, though its bytes are another storage's",
    gpu.case(function()
      local old = gpu.new("int32", 2)
      local handle, message, offset = old:share(), shstore.encode(old), select(4, cuda.export(old))
      assert(shstore.discard(message))
      old:release()
      local new = gpu.new("int32", 2)
      new:share()
      assert.equal(offset, (select(4, cuda.export(new))))
      assert.equal("ESTALE", select(3, shstore.open(handle)))
      assert.equal("ESTALE", select(3, shstore.decode(message)))
    end)
  )

  it(
    "is kept between a release and an open by incref",
    gpu.case(function()
      local peer = gpu.peer(function(link)
        local storage = assert(shstore.open(link:receive())):decref()
        assert.is_false(pcall(storage.decref, storage))
        return storage[1]
      end)
      local storage = gpu.from("int32", { 6 }):incref()
      local handle = storage:share()
      storage:release()
      local other = gpu.from("int32", { 7 })
      peer:send(handle)
      assert.same({ 6, 7 }, { peer.child:get(), other[1] })
    end)
  )

  it(
    "travels as contents under copy = true",
    gpu.case(function()
      local storage = gpu.from("int32", { 1, 2, 3 })
      local message = shstore.encode({ storage, storage:slice(2, 2) }, { copy = true })
      storage:fill(0):release()
      local copies = assert(shstore.decode(message))
      copies[2][1] = 9
      assert.same({ 1, 9, 3 }, copies[1]:totable())
      assert.equal(0, cuda.stats().lent_bytes)
    end)
  )

  it(
    "shows the receiver the work that was queued before the send",
    gpu.case(function()
      local peer = gpu.peer(function(link)
        return receive(link)[MiB], assert(shstore.open(link:receive()))[MiB]
      end)
      local sent, shared = gpu.new("uint8", MiB), gpu.new("uint8", MiB)
      gpu.queue_fill(sent, 1)
      peer:send(shstore.encode(sent))
      gpu.queue_fill(shared, 2)
      peer:send(shared:share())
      assert.same({ 1, 2 }, { peer.child:get() })
    end)
  )

  it(
    "opens a block once for all its storages, which keep their distances, and reopens it",
    gpu.case(function()
      local peer = gpu.peer(function(link)
        local handles, seen = link:receive(), {}
        for round = 1, 2 do
          local floats, bytes = assert(shstore.open(handles[1])), assert(shstore.open(handles[2]))
          local distance = gpu.address(bytes) - gpu.address(floats)
          seen[round] = { distance, cuda.stats().imported_blocks, floats[1] }
          floats:release()
          seen[round][4] = bytes[1]
          bytes:release()
          assert.equal(0, cuda.stats().imported_blocks)
        end
        assert(gpu.is_real or gpu.calls "cudaIpcOpenMemHandle" == 2)
        return seen
      end)
      local floats, bytes = gpu.new("float32", 1000):fill(0.5), gpu.new("uint8", 5):fill(9)
      peer:send { floats:share(), bytes:share() }
      local expected = { gpu.address(bytes) - gpu.address(floats), 1, 0.5, 9 }
      assert.same({ expected, expected }, peer.child:get())
    end)
  )

  it(
    "lets a receiver send it on and leave",
    gpu.case(function()
      local middle = gpu.peer(function(link)
        return shstore.encode(receive(link):slice(2, 1))
      end)
      local last = gpu.peer(function(link)
        return receive(link):fill(9)[1]
      end)
      local storage = gpu.from("int32", { 1, 2 })
      middle:send(shstore.encode(storage))
      last:send(middle.child:get())
      assert.equal(9, last.child:get())
      assert.same({ 1, 9 }, storage:totable())
    end)
  )

  it(
    "finds the device however the receiver numbers it",
    gpu.case({ devices = 2 }, function()
      local function describe(link)
        local found = {}
        for i, storage in ipairs(receive(link)) do
          found[i] = { storage:device(), #storage, storage[1] }
        end
        return found
      end
      local first, second = (os.getenv "CUDA_VISIBLE_DEVICES" or "0,1"):match "([^,]+),([^,]+)"
      local alike = gpu.peer(describe)
      local reversed = gpu.peer(describe, { CUDA_VISIBLE_DEVICES = second .. "," .. first })
      local blind = gpu.peer(function(link)
        return select(2, shstore.decode(link:receive()))
      end, { CUDA_VISIBLE_DEVICES = first })
      local both = { gpu.new("int8", 3, "cuda:0"):fill(1), gpu.new("int8", 4, "cuda:1"):fill(2) }
      alike:send(shstore.encode(both))
      assert.same({ { "cuda:0", 3, 1 }, { "cuda:1", 4, 2 } }, alike.child:get())
      local message = shstore.encode(both[2])
      blind:send(message)
      local problem, code = blind.child:get()
      assert.same({ "ENODEV", "CUDA_VISIBLE_DEVICES" }, { code, problem:match "CUDA_%S+" })
      both[2]:release()
      both[2] = assert(shstore.decode(message))
      reversed:send(shstore.encode(both))
      assert.same({ { "cuda:1", 3, 1 }, { "cuda:0", 4, 2 } }, reversed.child:get())
    end)
  )
end)

describe("an exporter", function()
  it(
    "keeps what it has dropped for the receiver, and gets it back when that lets go",
    gpu.case(function()
      local peer = gpu.peer(holder)
      local storage = shstore.new("uint8", 256 * MiB, { device = "cuda", zero = false })
      storage[1] = 42
      local message = shstore.encode(storage)
      storage:release()
      cuda.empty_cache()
      peer:ask(message)
      cuda.empty_cache()
      assert.same({ 0, 256 * MiB }, { cuda.stats().live_bytes, cuda.stats().lent_bytes })
      gpu.new("uint8", 2 * MiB):release()
      cuda.empty_cache()
      local before = gpu.free_bytes()
      assert.equal(42, peer:ask "let go")
      cuda.empty_cache()
      assert.equal(0, cuda.stats().blocks)
      -- The figure is the whole device's, which others use too.
      assert(gpu.free_bytes() - before >= 128 * MiB)
      peer:send "exit"
      peer.child:get()
    end)
  )

  it(
    "gets its memory back from an importer that was killed",
    gpu.case(function()
      local peer = gpu.peer(holder)
      local storage = gpu.new("uint8", 4 * MiB)
      peer:ask(shstore.encode(storage))
      storage:release()
      assert.equal(4 * MiB, cuda.stats().lent_bytes)
      peer.child:kill():wait()
      gpu.new("uint8", 4 * MiB)
      assert.same({ 1, 0 }, { cuda.stats().blocks, cuda.stats().lent_bytes })
    end)
  )

  it(
    "does not reuse memory that an importer's queued work may still touch",
    gpu.case(function()
      local peer = gpu.peer(function(link)
        local kept, dropped = unpack(receive(link))
        gpu.queue_fill(dropped, 1)
        dropped:release()
        link:ask "dropped"
        cuda.synchronize()
        return kept[1]
      end)
      local kept, dropped = gpu.new("uint8", 512), gpu.new("uint8", 512)
      local message, offset = shstore.encode { kept, dropped }, select(4, cuda.export(dropped))
      peer:ask(message)
      dropped:release()
      local reused = gpu.new("uint8", 512):fill(2)
      peer:send "finish"
      peer.child:get()
      assert.same({ offset, 2 }, { select(4, cuda.export(reused)), reused[1] })
    end)
  )

  it(
    "is not kept waiting by a child that it forks",
    gpu.case(function()
      local storage, done = gpu.new("uint8", 1), support.event()
      storage:share()
      local child = support.fork(function()
        done:wait()
      end)
      storage:release()
      assert.equal(0, cuda.stats().lent_bytes)
      done:set()
      child:get()
    end)
  )

  it(
    "reclaims memory among 10,000 outstanding exports",
    gpu.case(function()
      local messages = {}
      for i = 1, 10000 do
        local storage = gpu.from("int32", { i })
        messages[i] = shstore.encode(storage)
        storage:release()
        if i % 1000 == 0 then
          assert(shstore.discard(messages[i - 1]))
          cuda.empty_cache()
        end
      end
      assert.equal(9990 * 512, cuda.stats().lent_bytes)
      for i, message in ipairs(messages) do
        local storage = shstore.decode(message)
        assert.equal(i % 1000 ~= 999 and i or nil, storage and storage[1])
      end
    end)
  )

  for _, ending in ipairs { "exits", "is killed" } do
    it(
      "that " .. ending .. " leaves its importers errors, and a release that is safe",
      gpu.case(function()
        local peer = gpu.peer(exporter)
        local sent = peer:receive()
        local storage = assert(shstore.open(sent.handle))
        storage:data()
        if ending == "exits" then
          peer:send "exit"
          peer.child:get()
        else
          peer.child:kill():wait()
        end
        assert.equal("ESTALE", select(3, shstore.open(sent.handle)))
        assert.equal("ESTALE", select(3, shstore.decode(sent.message)))
        shstore.discard(sent.message)
        gpu.refuses(function()
          storage:totable()
        end, "must outlive")
        storage:release()
        assert.equal("ESTALE", select(3, shstore.open(sent.handle)))
        assert.same({ 1 }, gpu.from("int8", { 1 }):totable())
      end)
    )
  end

  it("that is unrelated can end normally while its memory is held", function()
    local env = gpu.environment()
    local script = [[
      local storage = require("shstore").from("int32", { 5 }, { device = "cuda" })
      print(storage:share())
      io.read()]]
    local importer = [[
      local shstore = require "shstore"
      local storage = assert(shstore.open(...))
      print(storage[1])
      io.read()
      storage:release()
      print((select(3, shstore.open(...))))]]
    local first = support.start(script, { env = env })
    local second = support.start(importer, { env = env, args = { first:read_line() } })
    assert.equal("5", second:read_line())
    first:get()
    assert.equal("ESTALE\n", second:get())
  end)
end)
