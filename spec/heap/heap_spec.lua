local shstore = require "shstore"
local support = require "spec.support"

local MIB = 2 ^ 20

local function run(source, options)
  return support.start('local shstore = require "shstore"\n' .. source, options):get()
end

local function live_bytes()
  collectgarbage()
  return shstore.stats().live_bytes
end

describe("the heap", function()
  it("recycles a freed block, zeroed, and makes its old handle stale", function()
    for _, bytes in ipairs { 100, 4 * MIB } do
      shstore.new("uint8", bytes):release()
      local first = shstore.new("uint8", bytes):fill(9)
      local handle, address = first:share(), first:data()
      first:release()
      local second = shstore.new("uint8", bytes)
      assert.is_true(address == second:data())
      assert.equal(("\0"):rep(bytes), second:bytes())
      assert.equal("ESTALE", select(3, shstore.open(handle)))
    end
  end)

  it("keeps a storage for the child of a plain fork after the parent lets go", function()
    local storage, released = shstore.new("int32", 1000):fill(5), support.event()
    local child = support.fork(function()
      released:wait()
      return storage[1000]
    end)
    storage:release()
    shstore.new("int32", 1000):fill(6)
    released:set()
    assert.equal(5, child:get())
  end)

  it(
    "keeps it for a child that could be given no seat, at the price of never freeing it",
    function()
      local output = run(
        [[
      local support = require "spec.support"
      local ffi = require "ffi"
      local storage, released, files = shstore.new("int32", 1000):fill(5), support.event(), {}
      repeat files[#files + 1] = io.open "/dev/null" or false until not files[#files]
      local pid = require("spec.support.posix").C.fork()
      if pid == 0 then
        released:wait()
        files[1]:close()
        print(storage[1000], shstore.new("int8", 1):fill(1)[1])
        os.exit(0)
      end
      storage:release()
      shstore.new("int32", 1000):fill(6):release()
      released:set()
      require("spec.support.posix").C.waitpid(pid, nil, 0)
      print(shstore.stats().live_bytes)
    ]],
        { limits = { nofile = 32 } }
      )
      assert.equal("5\t1\n4000\n", output)
    end
  )

  it("takes back what a killed process held, but not what it shared with the living", function()
    local before, handles = live_bytes(), support.pipe()
    local child = support.fork(function()
      local kept, lost = shstore.new("uint8", 1000):fill(3), shstore.new("uint8", MIB)
      handles:send { kept:share(), lost:share() }
      support.event():wait()
    end)
    local sent = handles:receive()
    local kept = assert(shstore.open(sent[1]))
    child:kill():wait()
    assert.same({ before + 1000, 3 }, { live_bytes(), kept[1000] })
    assert.equal("ESTALE", select(3, shstore.open(sent[2])))
  end)

  it("gives no storage for a handle whose holders have all died unnoticed", function()
    local handles, opened = support.pipe(), support.event()
    local function start_holder(get_storage)
      return support.fork(function()
        local storage = get_storage()
        handles:send(storage:share())
        opened:wait()
        storage:release()
      end)
    end
    shstore.new("int8", 1):release()
    local issuer = start_holder(function()
      return shstore.new("int8", 1)
    end)
    local handle = handles:receive()
    local other = start_holder(function()
      return assert(shstore.open(handle))
    end)
    handles:receive()
    issuer:kill():wait()
    assert(shstore.open(handle)):release()
    other:kill():wait()
    assert.equal("ESTALE", select(3, shstore.open(handle)))
  end)

  it("serves more short-lived processes than it has seats", function()
    local output = run [[
      local C = require("spec.support.posix").C
      local count = shstore.new("int32", 1)
      for _ = 1, 4200 do
        local pid = C.fork()
        if pid == 0 then count:atomic_add(1, #shstore.new("int8", 1)) C._exit(0) end
        C.waitpid(pid, nil, 0)
      end
      local total = count[1]
      count:release()
      print(total, shstore.stats().live_bytes)
    ]]
    assert.equal("4200\t0\n", output)
  end)

  it("names the size and the limit when it is full, and goes on working", function()
    local output = run(
      [[
      local kept = shstore.new("uint8", 6 * 2 ^ 20)
      print(select(2, pcall(shstore.new, "uint8", 3000000)))
      kept:release()
      print(#shstore.new("uint8", 8 * 2 ^ 20))
    ]],
      { env = { SHSTORE_HEAP_LIMIT = tostring(8 * MIB) } }
    )
    assert.matches("3000000 bytes.*8388608 %(SHSTORE_HEAP_LIMIT%)\n8388608\n", output)
  end)

  it("refuses an absurd size by default, and a limit that is no number", function()
    assert.matches("out of memory.*limit", select(2, pcall(shstore.new, "uint8", 2 ^ 50)))
    local output = run(
      'print(select(2, pcall(shstore.new, "int8", 1)))',
      { env = { SHSTORE_HEAP_LIMIT = "1G" } }
    )
    assert.matches('SHSTORE_HEAP_LIMIT is "1G"', output)
  end)

  it("takes over what an idle process has cached when it is full", function()
    local output = run(
      [[
      local support = require "spec.support"
      shstore.new("int8", 1):release()
      local cached = support.event()
      local pid = require("spec.support.posix").C.fork()
      if pid == 0 then
        for bytes = 2000, 64000, 2000 do shstore.new("uint8", bytes):release() end
        cached:set()
        support.event():wait()
      end
      cached:wait()
      print(#shstore.new("uint8", 2 * 2 ^ 20))
      require("spec.support.posix").C.kill(pid, 9)
      require("spec.support.posix").C.waitpid(pid, nil, 0)
    ]],
      { env = { SHSTORE_HEAP_LIMIT = tostring(2 * MIB) } }
    )
    assert.equal("2097152\n", output)
  end)

  it("caps its cache, and gives it back on trim", function()
    local output = run [[
      shstore.new("uint8", 700 * 2 ^ 20, { zero = false }):release()
      print(shstore.stats().cached_bytes <= 512 * 2 ^ 20)
      shstore.new("uint8", 64 * 2 ^ 20):fill(1):release()
      shstore.trim()
      print(shstore.stats().cached_bytes, require("spec.support").memory "RssShmem" < 2 ^ 20)
    ]]
    assert.equal("true\n0\ttrue\n", output)
  end)

  it("does not depend on the size of /dev/shm", function()
    local script = 'print(shstore.new("uint8", 32e6):fill(1)[32e6])'
    assert.equal("1\n", run(script, { tmpfs = { ["/dev/shm"] = 8 * MIB } }))
  end)

  it("works under a limit on addresses, and names that limit", function()
    local output = run(
      [[
      for size = 50, 200, 10 do shstore.new("uint8", size * 2 ^ 20, { zero = false }):release() end
      print(select(2, pcall(shstore.new, "uint8", 400 * 2 ^ 20)))
    ]],
      { limits = { as = 320 * MIB } }
    )
    assert.matches("ulimit %-v", output)
  end)

  it("raises under a limit on file sizes, instead of dying of SIGXFSZ", function()
    local script = 'print(select(2, pcall(shstore.new, "uint8", 8 * 2 ^ 20)))'
    assert.matches("ulimit %-f", run(script, { limits = { fsize = MIB } }))
  end)

  it("keeps its storages, and makes new ones, in a host that closes every descriptor", function()
    support.require_linux "closing every descriptor"
    local output = run [[
      local ffi = require "ffi"
      ffi.cdef "void closefrom(int);"
      local old = shstore.new("uint8", 100):fill(1)
      ffi.C.closefrom(3)
      local file = io.tmpfile()
      local new = shstore.new("uint8", 2 ^ 20):fill(2)
      print(old[100], new[100], file:seek "end")
      old:release()
      print(file:write "still open" ~= nil, file:flush())
    ]]
    assert.equal("1\t2\t0\ntrue\ttrue\n", output)
  end)

  it("lets go of another process's heap with the last storage on it", function()
    local other = support.start [[
      local storage = require("shstore").new("int8", 1)
      print(storage:share())
      io.flush()
      io.read()
      storage:release()
    ]]
    local handle, descriptors = other:read_line(), support.count_descriptors()
    local opened = assert(shstore.open(handle))
    -- On Windows the liveness lock is a handle too.
    assert.equal(descriptors + (support.is_windows and 2 or 1), support.count_descriptors())
    opened:release()
    assert.equal(descriptors, support.count_descriptors())
    other:get()
  end)
end)
