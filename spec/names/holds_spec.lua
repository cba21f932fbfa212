local ffi = require "ffi"
local posix = require "spec.support.posix"
local rig = require "spec.names.rig"
local shstore = require "shstore"
local support = require "spec.support"

local it_apart, exists, assert_fails = rig.apart(it), rig.exists, support.assert_fails
local RLIMIT_NOFILE = 7

local function named()
  return assert(shstore.from("int32", { 7 }, { name = "n" }))
end

-- A message that is all that holds the name.
local function message()
  local s = named()
  local bytes = shstore.encode(s)
  s:release()
  return bytes
end

describe("an incref", function()
  it_apart("keeps a name from a sender's exit to a receiver's decref", function()
    support.require_linux "a name that outlives its processes"
    support
      .fork(function()
        named():incref():release()
      end)
      :get()
    assert.matches("Kept 1 name", rig.gc())
    assert_fails("EEXIST", "grace period", shstore.new("uint8", 1, { name = "n" }))
    local s = shstore.open "n"
    assert.equal(7, s[1])
    s:decref():release()
    assert.is_false(exists "n")
  end)

  it_apart("cannot be undone twice", function()
    local s = named():incref():decref()
    assert.error_matches(function()
      s:decref()
    end, "without an outstanding incref")
    s:release()
    assert.is_false(exists "n")
  end)

  it_apart("lapses after the grace period of its maker, not of the manager", function()
    rig.manager { SHSTORE_GRACE = 1000 }
    rig.set_grace(0.05)
    named():incref():release()
    rig.await_removal "n"
  end)

  it_apart("lapses for gc when no manager saw its holder die", function()
    rig.set_grace(0)
    rig
      .holder(function()
        return named():incref()
      end)
      :kill()
      :wait()
    rig.gc()
    assert.is_false(exists "n")
  end)

  it_apart("counts its grace period from the holder's end, not from the incref", function()
    support.require_linux "the manager"
    local function age()
      rig.patch("n", 32, ("\0"):rep(8))
    end
    rig.set_grace(math.floor(support.now()))
    local s = named():incref()
    age()
    s:release()
    assert.is_true(exists "n")

    rig.manager()
    local holder = rig.holder(function()
      return assert(shstore.open "n")
    end)
    age()
    rig.await_sweep()
    holder:kill():wait()
    rig.await_sweep()
    assert.is_true(exists "n")
    age()
    rig.await_removal "n"
  end)
end)

describe("a message", function()
  it_apart("keeps a name for as long as its sender lives, until it is decoded", function()
    rig.set_grace(0)
    local bytes = message()
    rig.gc()
    assert_fails("EEXIST", "message", shstore.new("uint8", 1, { name = "n" }))
    local s = shstore.decode(bytes)
    assert.equal(7, s[1])
    s:release()
    assert.is_false(exists "n")
    assert_fails("ESTALE", "is gone", shstore.decode(bytes))
  end)

  it_apart("keeps it even if the sender had no descriptor to spare", function()
    support.require_linux "a limit on descriptors"
    rig.set_grace(0)
    local s = named()
    local sender = rig.holder(function()
      posix.C.setrlimit(RLIMIT_NOFILE, ffi.new "uint64_t[2]")
      shstore.encode(s)
      s:release()
    end)
    s:release()
    rig.gc()
    assert.is_true(exists "n")
    sender:kill():wait()
    rig.gc()
    assert.is_false(exists "n")
  end)

  it_apart("keeps it through a decode that fails", function()
    local s, other = named(), shstore.new("uint8", 1, { name = "other" })
    local bytes = shstore.encode { s, other }
    shstore.unlink "other"
    s:release()
    other:release()
    assert_fails("ESTALE", "'other' is gone", shstore.decode(bytes))
    collectgarbage()
    assert.is_true(exists "n")
    shstore.discard(bytes)
    assert.is_false(exists "n")
  end)

  it_apart("lets the name go when it is discarded", function()
    assert.is_truthy(shstore.discard(message()))
    assert.is_false(exists "n")
  end)

  it_apart("outlives its sender for the grace period", function()
    support.require_linux "a name that outlives its processes"
    local bytes = support.fork(message):get()
    rig.gc()
    assert.equal(7, shstore.decode(bytes)[1])
  end)

  it_apart("lapses after that, even while the dead sender is not reaped", function()
    rig.set_grace(0)
    local sender = rig.holder(message)
    rig.gc()
    assert.is_true(exists "n")
    support.wait_gone(sender:kill().pid)
    rig.gc()
    assert.is_false(exists "n")
    assert.equal(0, shstore.stats().live_bytes)
  end)

  it_apart("does not use up another's hold when it is decoded twice", function()
    local s = named()
    local first, second = shstore.encode(s), shstore.encode(s)
    s:release()
    shstore.decode(first):release()
    shstore.decode(first):release()
    shstore.discard(first)
    shstore.decode(second):release()
    assert.is_false(exists "n")
  end)

  it_apart("is one of any number, from any number of senders", function()
    support.require_linux "a name that outlives its processes"
    local s, messages = named(), {}
    local function encode_many()
      local list = {}
      for i = 1, 100 do
        list[i] = shstore.encode(s)
      end
      return list
    end
    for i = 1, 20 do
      messages[i] = support.fork(encode_many):get()
    end
    s:release()
    for _, list in ipairs(messages) do
      for _, bytes in ipairs(list) do
        assert(shstore.decode(bytes)):release()
      end
    end
    assert.is_false(exists "n")
  end)
end)

describe("a channel", function()
  it_apart("keeps a queued storage's name until it is received and dropped", function()
    rig.set_grace(0)
    local channel, s = shstore.channel(), named()
    channel:send(s)
    s:release()
    rig.gc()
    s = channel:receive()
    assert.is_true(exists "n")
    s:release()
    assert.is_false(exists "n")
  end)

  it_apart("with a name keeps it after the sender's death, and takes it along", function()
    support.require_linux "a name that outlives its processes"
    rig.set_grace(0)
    local owner = rig.holder(function()
      local channel = shstore.channel()
      channel:share("name", { name = "channel" })
      return channel
    end)
    support
      .fork(function()
        shstore.open("channel"):send(named())
      end)
      :get()
    rig.gc()
    assert.is_true(exists "n")
    owner:kill():wait()
    rig.gc()
    assert.same({}, support.shm_names())
  end)
end)
