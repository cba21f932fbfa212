-- `make test-windows` has unpacked the zip beside a luajit.exe, as a user would.
local markdown = require "spec.support.markdown"
local support = require "spec.support"

local TRIAL = support.build .. "/../windows/trial"

local function run(program, ...)
  local env = { LUA_PATH = false, LUA_CPATH = false, FASHION_MNIST = TRIAL .. "/fashion" }
  return support
    .start({ TRIAL .. "/" .. program, ... }, { env = env, cwd = support.tmpdir() })
    :get()
end

describe("the zip", function()
  it("runs the README's first program", function()
    local first = markdown.blocks("README.md")[1]
    local path = support.write_file(support.tmpdir() .. "/first.lua", first.code)
    assert.matches("^0%.826879%d*\t%S+\n$", run("luajit", path))
  end)

  it("runs the demo", function()
    local output = run("luajit", support.root .. "/examples/demo.lua")
    assert.matches("60000 images, pixel sum 3431114169\n", output, 1, true)
    assert.is_true(tonumber(output:match "test accuracy ([%d.]+)%%") > 83)
  end)

  it("has a library for programs with no Lua", function()
    assert.matches("^[%d.]+ 4000\n$", run "alone/tool")
  end)

  it("has the shstore program", function()
    assert.matches("^shstore [%d.]+\n$", run("shstore", "--version"))
  end)

  it("says that the add-ons are not there", function()
    for _, name in ipairs { "shstore.data", "shstore.image" } do
      local output = run("luajit", "-e", ("print(select(2, pcall(require, %q)))"):format(name))
      -- Not assert.equal, whose message would make a failure look like a pending spec.
      assert.is_true(output == name .. " is not available on Windows\n")
    end
  end)
end)
