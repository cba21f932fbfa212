local support = require "spec.support"

describe("a host that keeps Lua modules in an archive", function()
  it("gets the whole library through its own searcher", function()
    support
      .start([[
      local archive = package.path
      package.path = ""
      table.insert(package.loaders, 2, function(name)
        local path = package.searchpath(name, archive)
        return path and assert(loadfile(path))
      end)
      local shstore = require "shstore"
      local pool = shstore.pool { workers = 1 }
      assert(pool:call(function(s) return s[1] end, shstore.from("int8", { 7 })) == 7)
      pool:close()]])
      :get()
  end)
end)

describe("a program that has the C library and none of the Lua files", function()
  it("gets the whole library, in spawned workers too", function()
    local script = [[
      package.path = ""
      local shstore = require "shstore"
      local pool = shstore.pool { workers = 1, start = "spawn" }
      io.write(pool:call(function(s) return s[1] end, shstore.from("int8", { 7 })))
      pool:close()
      assert(require "shstore.threads")]]
    assert.equal("7", support.start(script):get())
  end)
end)
