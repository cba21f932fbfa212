-- Runs the commands of the embedding guide as they are written, in a new home.
local desktop = require "spec.hosts.desktop"
local markdown = require "spec.support.markdown"
local shstore = require "shstore"
local support = require "spec.support"
local trial = require "spec.install.trial"

local function commands_with(text)
  for _, block in ipairs(markdown.blocks "docs/embedding.md") do
    if block.info == "sh" and block.code:find(text, 1, true) then
      return (block.code:gsub("%s+$", ""))
    end
  end
  error("the guide has no command with " .. text)
end

describe("the embedding guide", function()
  it("builds a host with CMake, whose frames another program draws", function()
    support.require_program "cmake"
    local home, name = support.tmpdir(), support.unique_name()
    local env = { HOME = home, BUILD = support.build, LUA_PATH = false, LUA_CPATH = false }
    trial.shell(support.root, commands_with "cmake --build", env)
    local function start(text)
      local commands = commands_with(text):gsub("[^\n]* galaxy$", "exec %0"):gsub("galaxy$", name)
      return support.start({ "sh", "-ec", commands }, { cwd = home .. "/galaxy", env = env })
    end
    local host, watcher = start "build/host", start "watch.lua"
    repeat
      local line = watcher:read_line()
    until line:find "^step %d+$"
    watcher:kill():wait()
    host:kill("INT"):get()
    assert.equal("ENOENT", select(3, shstore.open(name)))
  end)

  for _, start in ipairs { "fork", "fresh" } do
    it("ships a game that runs with nothing installed (" .. start .. ")", function()
      support.require_program "zip"
      local env = desktop()
      env.BUILD, env.SHSTORE_START = support.build, start
      trial.shell(support.root, commands_with("make install"):match "[^\n]*", env)
      assert.equal(
        "showed 1 pictures\n",
        trial.shell(support.root, commands_with "zip" .. " 1", env)
      )
      local alone =
        'cd "$HOME"; mv dive/shipped .; rm -r dive shstore; cd /; "$HOME/shipped/dive" 2'
      assert.equal("showed 2 pictures\n", trial.shell(support.root, alone, env))
    end)
  end
end)
