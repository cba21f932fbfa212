local shstore = require "shstore"
local support = require "spec.support"

local function start(scene)
  local env = { SHSTORE_MANAGER = support.build .. "/bin/shstore" }
  local folder = support.build
  if support.is_windows then
    folder = folder .. "/bin"
    env = { PATH = folder .. ";" .. support.luajit:match "^(.*)/" }
  end
  return support.start({ folder .. "/spec/embedding/host", scene }, { env = env })
end

-- Wine takes a hundredth of a second to open each Lua state.
local SECONDS = support.is_windows and 200 or 40

local function finish(host)
  support.allow_seconds(SECONDS + 20)
  local outcome = host:wait(SECONDS)
  assert(outcome.ok, outcome.stderr .. (outcome.signal or ""))
  assert.equal("", outcome.stderr)
  return outcome.stdout
end

local function play(scene)
  return finish(start(scene))
end

describe("a host with no file of ours", function()
  it("passes storages and channels to a script and back", function()
    play "values"
  end)

  it("keeps a storage after closing the state that made it", function()
    play "outliving"
  end)

  it("gets its wrapped buffers back in good time", function()
    play "wrapped"
  end)

  it("runs a state on each of several threads", function()
    play "threads"
  end)

  it("closes and reopens a state 1,000 times with no growth", function()
    -- The host reports its progress, so that the time limit is on a hang and not on a busy machine.
    local host = start "reopening"
    local growth
    repeat
      support.allow_seconds(SECONDS + 20)
      growth = host:read_line()
    until not growth:find "^working"
    finish(host)
    local descriptors, mappings, bytes = growth:match "(%S+) descriptors, (%S+) mappings, (%S+)"
    assert.equal("0", descriptors)
    if not support.sanitized then
      -- The smallest leak would be a mapping or 32 bytes for each state.
      assert(tonumber(mappings) < 10 and tonumber(bytes) < 16000, growth)
    end
  end)

  it("starts fresh workers, and prepares their states", function()
    support.require_linux "fork"
    play "fresh"
  end)

  it("works while SIGALRM fires constantly", function()
    support.require_linux "SIGALRM"
    play "alarms"
  end)

  it("forks by itself, while another thread is busy in the library", function()
    support.require_linux "fork"
    if support.sanitized then
      pending "a sanitizer's allocator stays locked in the child if another thread was using it"
    end
    play "forking"
  end)

  if support.is_windows then
    it("has the shstore program for its workers, which need no file of ours either", function()
      play "spawn"
    end)
  end
end)

describe("a C program with no Lua state", function()
  it("exchanges bytes and storages with a Lua worker", function()
    local host = start "workers"
    local inbox, replies = assert(shstore.open(host:read_line())), shstore.channel()
    assert(inbox:send { "reply here", replies })
    assert.equal("a\0b", replies:receive())
    local alone, listed = assert(replies:receive()), assert(replies:receive())
    assert.is_true(#listed == 2 and listed[1] == "again" and listed[2] == alone:fill(6))
    assert(inbox:send { only = "for Lua", held = alone })
    assert(inbox:send(shstore.from("int64", { 9 })))
    assert(inbox:send(("x"):rep(1e6)))
    inbox:close()
    for _, object in ipairs { inbox, alone, listed[2] } do
      object:release()
    end
    host:write "\n"
    host:get()
  end)
end)
