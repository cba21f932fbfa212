local shstore = require "shstore"
local support = require "spec.support"

local Star = shstore.struct "float x, y, vx, vy;"

local function start_host(name, folder)
  local program = support.build .. "/examples/simulation/host"
  -- With no search path, every module must come from the library itself.
  local options = { env = { LUA_PATH = "", LUA_CPATH = "" }, group = true }
  return support.start({ program, folder or "examples/simulation", name }, options)
end

local function read_picture(watcher)
  local lines = {}
  for row = 1, 24 do
    lines[row] = watcher:read_line()
  end
  assert.matches("^step %d+$", watcher:read_line())
  return table.concat(lines, "\n")
end

--- A host with scripts that can be edited, in which each star counts its steps.
local function start_editable()
  local name, folder = support.unique_name(), support.tmpdir()
  support.write_file(folder .. "/main.lua", support.read_file "examples/simulation/main.lua")
  local function edit(source)
    assert(os.rename(support.write_file(folder .. "/new", source), folder .. "/gravity.lua"))
  end
  edit "return function(star) star.x, star.y = star.y == 1 and star.x + 1 or 1, 1 end"
  local host = start_host(name, folder)
  return host, assert(shstore.open(name, { timeout = 40 })), edit
end

--- The x and y of the next frame, in which all stars must be alike, and its number.
local function receive_alike(topic)
  local frame, number = assert(topic:receive(40))
  local stars = frame:data(Star)
  local x, y = stars[0].x, stars[0].y
  for i = 1, frame:size(1) - 1 do
    assert(stars[i].x == x and stars[i].y == y, "a frame mixes two steps or two scripts")
  end
  frame:release()
  return x, y, number
end

describe("the host in examples/simulation", function()
  it("has its workers move every star, and stops at Ctrl-C", function()
    local name = support.unique_name()
    local host = start_host(name)
    local topic = assert(shstore.open(name, { timeout = 40 }))
    local before, after = assert(topic:receive(40)), assert(topic:receive(40))
    assert.same({ 100000, 16 }, after:shape())
    local old, new = before:data(Star), after:data(Star)
    for i = 0, after:size(1) - 1 do
      assert(new[i].x ~= old[i].x or new[i].y ~= old[i].y, "a star stood still")
      assert(math.abs(new[i].vx ^ 2 + new[i].vy ^ 2 - 1) < 0.1, "a star left its orbit")
    end
    before:release()
    after:release()
    topic:release()

    support.kill(-host.pid, "INT")
    assert.matches("process %d+: loaded gravity.lua", host:get())
    assert.equal("ENOENT", select(3, shstore.open(name)))
  end)

  it("publishes whole frames, and reloads its script between two of them", function()
    local host, topic, edit = start_editable()
    for _ = 1, 3 do
      local x, _, number = receive_alike(topic)
      assert.equal(number, x)
    end
    edit "return function(star) star.y = 2 end"
    repeat
      local _, y = receive_alike(topic)
    until y == 2
    assert.equal("", host:kill("INT"):wait().stderr)
  end)

  it("keeps the old script if the new one does not load, and waits if a step fails", function()
    local host, topic, edit = start_editable()
    local function await_complaint(pattern)
      support.wait_until(function()
        return support.read_file("/proc/" .. host.pid .. "/fd/2"):find(pattern)
      end, pattern)
    end
    receive_alike(topic)
    edit "return function("
    await_complaint "cannot reload 'gravity'"
    for _ = 1, 2 do
      assert.equal(1, (select(2, receive_alike(topic))))
    end
    edit "return function(star) star.z = 1 end"
    await_complaint "gravity.lua:1: .* no member named 'z'"
    edit "return function(star) star.y = 3 end"
    repeat
      local _, y = receive_alike(topic)
    until y == 3
    host:kill("INT"):get()
  end)

  it("is watched by name, and leaves nothing behind when killed", function()
    local name = support.unique_name()
    local watcher = support.start("examples/simulation/watch.lua", { args = { name } })
    local host = start_host(name)
    local galaxy = read_picture(watcher)
    assert.is_true(#galaxy:gsub("%s", "") > 200)
    support.wait_until(function()
      return read_picture(watcher) ~= galaxy
    end, "the galaxy to turn")
    watcher:kill():wait()
    host:kill():wait()
  end)

  it("reports a name that is taken", function()
    local name = support.unique_name()
    local taken = assert(shstore.new("int8", 1, { name = name }))
    assert.matches(name, start_host(name):wait().stderr, 1, true)
    taken:release()
  end)
end)
