local helpers = require "spec.pool.helpers"
local support = require "spec.support"

helpers.all_starts(describe, "a module that makes a pool as it loads", function(_, start)
  local function output_with(module, source)
    local directory = support.tmpdir()
    support.write_file(directory .. "/maker.lua", 'local shstore = require "shstore" ' .. module)
    local prelude = ("package.path = %q .. package.path "):format(directory .. "/?.lua;")
    return support.start(prelude .. source, { env = { SHSTORE_START = start } }):get()
  end

  for style, head in pairs {
    ["returns its table"] = "local maker = {}",
    ["publishes its table first"] = "local maker = {} package.loaded[...] = maker",
  } do
    it("and " .. style .. " serves its jobs, whose workers start no pools", function()
      local output = output_with(
        head
          .. [[
        maker.pool = shstore.pool { workers = 2, init = function(id) seen = id end }
        function maker.square(x) return x * x end
        return maker]],
        [[
        local maker = require "maker"
        print(unpack(maker.pool:broadcast(maker.square, 3)))
        print(#require("spec.support").descendants())
        print(maker.pool:submit_to(2, function()
          local own = require("maker").pool
          return seen, #own, own:call(math.abs, -5)
        end):get())]]
      )
      assert.equal("9\t9\n3\n2\t2\t5\n", output)
    end)
  end

  it("can be required by init", function()
    local output = output_with(
      [[return { pool = shstore.pool { workers = 1, init = function() require "maker" end } }]],
      [[print(require("maker").pool:call(function() return type(package.loaded.maker) end))]]
    )
    assert.equal("table\n", output)
  end)

  it("raises if it cannot load without jobs that need it", function()
    local output = output_with(
      [[shstore.pool({ workers = 1 }):call(function() require "maker" end)]],
      [[print(select(2, pcall(require, "maker")))]]
    )
    assert.matches("module 'maker' waits, as it loads, for workers that need it", output)
  end)
end)
