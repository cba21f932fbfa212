local ffi = require "ffi"
local helpers = require "spec.channels.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local code, LARGE = helpers.code, helpers.LARGE

describe("a channel with a name", function()
  it("joins two unrelated programs", function()
    local name = support.unique_name()
    local doubler = support.start(
      [[
        local requests = assert(require("shstore").open(..., { timeout = 30 }))
        local request = requests:receive()
        request.reply_to:send(request.text:rep(2))
      ]],
      { args = { name } }
    )
    local requests, replies = shstore.channel(), shstore.channel(1, { shared = "name" })
    assert(requests:share("name", { name = name }))
    assert.equal("name", requests:sharing())
    requests:send { text = LARGE, reply_to = replies }
    assert.equal(LARGE:rep(2), replies:receive())
    doubler:get()
  end)

  it("keeps its messages with no process alive, if it persists", function()
    local name = support.unique_name()
    local script = [[
      local shstore = require "shstore"
      local channel = assert(shstore.channel(4, { name = ..., persist = true }))
      channel:send(("0123456789"):rep(27000))
      channel:send(shstore.from("uint8", { 9 }, { shared = "name" }))
    ]]
    local no_grace = { args = { name }, env = { SHSTORE_GRACE = 0 } }
    support.start(script, no_grace):get()
    support.start({ support.build .. "/bin/shstore", "gc" }, { env = no_grace.env }):get()
    local channel = assert(shstore.open(name))
    assert.equal(LARGE, channel:receive(0))
    assert.equal(9, channel:receive(0)[1])
    assert(shstore.unlink(name))
  end)

  it("goes on working after its name is removed", function()
    local name = support.unique_name()
    local channel = shstore.channel(4, { name = name })
    assert(shstore.unlink(name))
    channel:send(1):send(LARGE)
    assert.same({ 1, LARGE }, helpers.drain(channel))
  end)

  it("gives ESTALE for a large message that another program removed, and goes on", function()
    support.require_linux "/dev/shm"
    local name = support.unique_name()
    local ours_alone = name .. LARGE -- other specs may be sending LARGE through the same /dev/shm
    local channel = shstore.channel(4, { name = name }):send(ours_alone):send "next"
    for _, entry in ipairs(support.list_directory "/dev/shm") do
      local bytes = entry ~= name and support.read_file("/dev/shm/" .. entry)
      if bytes and bytes:find(ours_alone, 1, true) then
        assert(os.remove("/dev/shm/" .. entry))
      end
    end
    assert.equal("ESTALE", code(channel:receive()))
    assert.equal("next", channel:receive())
  end)

  it("refuses a name that is taken", function()
    local name = support.unique_name()
    local first = shstore.channel(1, { name = name })
    assert.equal("EEXIST", code(shstore.channel(1, { name = name })))
    first:release()
  end)
end)

describe("moving a channel to a name", function()
  local function loaded_channel()
    local channel = shstore.channel(4)
    channel:send "taken":receive()
    channel:send(1):send(LARGE:sub(1, 3000)):send { LARGE, shstore.from("uint8", { 7 }) }
    collectgarbage()
    return channel
  end

  local function assert_loaded(channel)
    local values = helpers.drain(channel)
    assert.same({ 1, LARGE:sub(1, 3000), LARGE }, { values[1], values[2], values[3][1] })
    assert.same({ 3, 7 }, { #values, values[3][2][1] })
  end

  it("takes along its capacity, its messages and its being closed", function()
    local channel = loaded_channel():close()
    local opened = shstore.open(channel:share "name")
    assert.same({ 4, true }, { opened:capacity(), opened:is_closed() })
    assert_loaded(opened)
  end)

  it("changes nothing when the name is taken", function()
    local name = support.unique_name()
    local channel, other = loaded_channel(), shstore.new("uint8", 1, { name = name })
    assert.equal("EEXIST", code(channel:share("name", { name = name })))
    assert.equal("heap", channel:sharing())
    assert_loaded(channel)
    other:release()
  end)

  it("is refused once it has a handle, and to any other method", function()
    local channel = shstore.channel()
    assert.error_matches(function()
      channel:share "fd"
    end, "only to a name")
    channel:share()
    assert.error_matches(function()
      channel:share "name"
    end, "has a handle")
  end)
end)

describe("opening a name whose header is wrong", function()
  local DATA, VERSION, LOCK_BYTES, FIELDS = 64, 8, 12, 16

  local MAKERS = {
    channel = function(options)
      return shstore.channel(2, options)
    end,
    mutex = shstore.mutex,
    condition = shstore.condition,
    ["string list"] = function(options)
      return shstore.strings({ "a", "b" }, options)
    end,
  }

  local function open_with(content, offset, number)
    local name = support.unique_name()
    MAKERS[content]({ name = name, persist = true }):release()
    local file = assert(io.open("/dev/shm/" .. name, "r+b"))
    file:seek("set", DATA + offset)
    file:write(ffi.string(ffi.new("uint32_t[1]", number), 4))
    file:close()
    local object, message, errno = shstore.open(name)
    assert(shstore.unlink(name))
    assert.is_nil(object)
    return errno .. ": " .. message
  end

  for content in pairs(MAKERS) do
    it("refuses a " .. content .. " by its magic, its version or its architecture", function()
      assert.matches("^EBADMSG: .*does not hold a " .. content, open_with(content, 0, 0))
      assert.matches("^EPROTONOSUPPORT: .*version 2", open_with(content, VERSION, 2))
      assert.matches("^EOPNOTSUPP: .*architecture", open_with(content, LOCK_BYTES, 24))
    end)
  end

  it("refuses sizes that do not match the memory", function()
    for field = 0, 2 do
      for _, number in ipairs { 0, 3, 512, 2 ^ 32 - 1 } do
        assert.matches("^EBADMSG: .*damaged", open_with("channel", FIELDS + 4 * field, number))
      end
    end
    assert.matches("^EBADMSG: .*damaged", open_with("string list", FIELDS, 1000))
  end)
end)
