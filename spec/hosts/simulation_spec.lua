local shstore = require "shstore"
local support = require "spec.support"

local function start_host(name, script)
  local program = support.build .. "/examples/simulation/host"
  -- With no search path, every module must come from the library itself.
  local options = { env = { LUA_PATH = "", LUA_CPATH = "" }, group = true }
  return support.start({ program, script or "examples/simulation/gravity.lua", name }, options)
end

local function read_picture(watcher)
  local lines = {}
  for row = 1, 24 do
    lines[row] = watcher:read_line()
  end
  return table.concat(lines, "\n")
end

describe("the host in examples/simulation", function()
  it("has its workers move every star, in the buffer that it owns", function()
    local name = support.unique_name()
    local host = start_host(name)
    local stars = assert(shstore.open(name, { timeout = 40 }))
    support.wait_until(function()
      return stars[#stars] ~= 0
    end, "the last star to be placed")
    local before = stars:clone()
    support.wait_until(function()
      return math.abs(stars[1] - before[1]) + math.abs(stars[2] - before[2]) > 0.01
    end, "several steps")

    -- As Ctrl-C does, this reaches the workers too.
    support.kill(-host.pid, "INT")
    local x, y = host:get():match "the first star is at (%S+), (%S+)"
    assert.near(stars[1], tonumber(x), 1e-4)
    assert.near(stars[2], tonumber(y), 1e-4)
    for i = 1, #stars, 4 do
      local speed = math.sqrt(stars[i + 2] ^ 2 + stars[i + 3] ^ 2)
      assert(stars[i] ~= before[i] or stars[i + 1] ~= before[i + 1], "a star stood still")
      assert(math.abs(speed - 1) < 0.05, "a star left its orbit")
    end
    stars:release()
    assert.equal("ENOENT", select(3, shstore.open(name)))
  end)

  it("is watched by name, and leaves nothing behind when killed", function()
    local name = support.unique_name()
    local watcher = support.start("examples/simulation/watch.lua", { args = { name } })
    local host = start_host(name)
    local galaxy = support.wait_until(function()
      local picture = read_picture(watcher)
      return #picture:gsub("%s", "") > 500 and picture
    end, "a picture of the galaxy")
    support.wait_until(function()
      return read_picture(watcher) ~= galaxy
    end, "the galaxy to turn")
    watcher:kill():wait()
    host:kill():wait()
  end)

  it("reports a name that is taken, and a job that fails", function()
    local name = support.unique_name()
    local taken = assert(shstore.new("int8", 1, { name = name }))
    assert.matches(name, start_host(name):wait().stderr, 1, true)
    taken:release()

    local script = support.write_file(
      support.tmpdir() .. "/faulty.lua",
      [[
      local stars, pool = ..., require("shstore").pool { workers = 1 }
      return function() pool:call(function() stars[0] = 1 end) end]]
    )
    local outcome = start_host(name, script):wait()
    assert.equal(1, outcome.status)
    assert.matches("host: .*worker 1: .*faulty.lua:2: ", outcome.stderr)
  end)
end)
