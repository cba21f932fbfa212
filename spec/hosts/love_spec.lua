local desktop = require "spec.hosts.desktop"
local shstore = require "shstore"
local support = require "spec.support"

local WIDTH, HEIGHT, WIDEST = 960, 480, 0.006

-- Gives a function that plays one frame and then evaluates an expression in the game.
local function play()
  local game = support.start({ "love", "spec/hosts/player" }, { env = desktop() })
  support.defer(function()
    game:get()
  end)
  return function(expression)
    return game:write(expression .. "\n"):read_line()
  end
end

local function await_picture(frame, number)
  support.wait_until(function()
    return tonumber(frame("caption"):match "picture (%d+)") >= number
  end, "picture " .. number)
end

describe("the game in examples/love", function()
  it("draws frames while its workers are stopped, and then shows what they paint", function()
    local frame = play()
    local workers = frame "table.concat(pool:pids(), ' ')"
    assert.matches("%d", workers)
    for pid in workers:gmatch "%d+" do
      support.kill(tonumber(pid), "STOP")
      support.wait_state(tonumber(pid), "T")
    end
    local shown = frame("caption"):match "picture (%d+)"
    for _ = 1, 3 do
      assert.equal(shown, frame("caption"):match "picture (%d+)")
    end
    for pid in workers:gmatch "%d+" do
      support.kill(tonumber(pid), "CONT")
    end
    await_picture(frame, shown + 1)

    local path = support.tmpdir() .. "/screen.npy"
    frame(("screenshot(%q)"):format(path))
    local screen = assert(shstore.load(path)):reshape { HEIGHT, WIDTH, 4 }
    local expected, paint = screen:new(screen:shape()), dofile "examples/love/paint.lua"
    for row = 1, HEIGHT - 40, 37 do
      paint(expected, row, row, WIDEST)
      assert(expected:row(row):bytes() == screen:row(row):bytes(), "row " .. row .. " differs")
    end
  end)

  it("can start pools, and replace workers, once the driver's threads are running", function()
    local frame = play()
    for _, start in ipairs { "fork", "fresh", "spawn" } do
      frame(("rawset(_G, 'late', shstore.pool { workers = 1, start = %q })"):format(start))
      assert.equal("false", frame "pcall(late.call, late, function() os.exit(3) end)")
      assert.equal("7", frame "late:call(function(s) return s[1] end, shstore.from('int8', {7}))")
      frame "late:close()"
    end
  end)
end)

describe("a game that is packed in a .love file", function()
  local MAIN = [[
    function love.errorhandler(problem) print(problem) os.exit(1) end
    package.path = ""
    local shstore = require "shstore"
    local pool, started = shstore.pool { workers = 2 }, shstore.new("int32", 1)
    local function add_up(first)
      started:atomic_add(1, 1)
      while started:atomic_load(1) < 3 do end
      local sum = 0
      for i = first, 1500, 3 do sum = sum + require("part" .. i) end
      return sum
    end
    local one, two = pool:submit_to(1, add_up, 1), pool:submit_to(2, add_up, 2)
    print(add_up(3) + one:get() + two:get())
    print(pool:call(function() return (require("love.filesystem").read "part7.lua") end))
    os.exit(0)]]

  local function pack_game()
    local folder = support.tmpdir()
    for i = 1, 1500 do
      support.write_file(("%s/part%d.lua"):format(folder, i), "return " .. i)
    end
    support.write_file(folder .. "/main.lua", MAIN)
    support.write_file(
      folder .. "/conf.lua",
      [[function love.conf(game)
        for name in pairs(game.modules) do game.modules[name] = false end
      end]]
    )
    local pack = 'cp -r "$0/lua/shstore" . && zip -qr game.love .'
    support.start({ "sh", "-c", pack, support.root }, { cwd = folder }):get()
    return folder
  end

  for _, start in ipairs { "fork", "fresh" } do
    it("has workers that read the archive while the game does (" .. start .. ")", function()
      support.require_program "love"
      support.require_program "zip"
      local folder = pack_game()
      local env = { SHSTORE_START = start, HOME = folder }
      local output = support.start({ "love", folder .. "/game.love" }, { env = env }):get()
      assert.equal("1125750\nreturn 7\n", output)
    end)
  end
end)

describe("a game that has no installed shstore", function()
  local MAIN = [[
    function love.errorhandler(problem) print(problem) os.exit(1) end
    %s
    local shstore = require "shstore"
    for _, start in ipairs { "fork", "fresh" } do
      local pool = shstore.pool { workers = 2, start = start, init = function()
        require("love.math").setRandomSeed(math.random(2 ^ 31))
      end }
      local draws = pool:broadcast(function() return love.math.random() end)
      local seven = pool:call(function() return shstore.from("int8", { require "seven" }) end)
      print(seven[1], draws[1] ~= draws[2])
      pool:close()
    end
    os.exit(0)]]
  local CONF = [[
    function love.conf(game)
      for name in pairs(game.modules) do game.modules[name] = name == "math" end
    end]]

  local LIBRARY = 'cp "$SHSTORE_BUILD/shstore.so" "$SHSTORE_BUILD/libshstore.so.0" '
  local SOURCES = 'cp -r "$0/lua/shstore" game; '
  local PACK = "(cd game; zip -qr ../game.love .); "
  local FUSE = PACK .. 'cat "$(command -v love)" game.love >fused; chmod +x fused; rm game.love; '

  -- Each is a way to ship it, the command that then runs it, and a line that the game may need.
  for way, case in pairs {
    ["in its folder"] = { LIBRARY .. "game", 'love "$0/game"' },
    ["in its folder, with the Lua files"] = { SOURCES .. LIBRARY .. "game", 'love "$0/game"' },
    ["beside its .love file"] = { SOURCES .. PACK .. LIBRARY .. ".", 'love "$0/game.love"' },
    ["beside its fused program"] = { SOURCES .. FUSE .. LIBRARY .. ".", '"$0/fused"' },
    ["beside its fused program, with no Lua files"] = {
      FUSE .. LIBRARY .. ".",
      '"$0/fused"',
      'package.cpath = love.filesystem.getSourceBaseDirectory() .. "/?.so;" .. package.cpath',
    },
  } do
    it("loads the library " .. way .. ", and has workers with their own random numbers", function()
      support.require_program "love"
      support.require_program "zip"
      local folder = support.tmpdir()
      support.start({ "mkdir", folder .. "/game" }):get()
      support.write_file(folder .. "/game/main.lua", MAIN:format(case[3] or ""))
      support.write_file(folder .. "/game/conf.lua", CONF)
      support.write_file(folder .. "/game/seven.lua", "return 7")
      local env = { SHSTORE_BUILD = support.build, HOME = folder, LUA_PATH = "", LUA_CPATH = "" }
      support.start({ "sh", "-ec", case[1], support.root }, { cwd = folder, env = env }):get()
      local game = support.start({ "sh", "-c", case[2], folder }, { cwd = "/", env = env })
      assert.equal("7\ttrue\n7\ttrue\n", game:get())
    end)
  end
end)
