-- Each use of LuaJIT's internals turns itself off silently, so these specs see that none has.
local shstore = require "shstore"
local support = require "spec.support"

local function all_but(...)
  local expected = {
    quick_encoder = true,
    bytecode = true,
    running_coroutine = true,
    hook_flags = true,
    random_state = true,
  }
  for _, name in ipairs { ... } do
    expected[name] = false
  end
  return expected
end

--- What a new process reports, if it runs `before` first and `after` once the library is loaded.
local function report_of(before, after)
  local script = [[
    %s
    local shstore = require "shstore"
    %s
    io.write(shstore.encode(shstore.stats "luajit"))]]
  return shstore.decode(support.start(script:format(before, after or "")):get())
end

describe("the uses of LuaJIT's internals", function()
  it("are all on", function()
    assert.same(all_but(), shstore.stats "luajit")
  end)

  it("are all on in a worker", function()
    local pool = shstore.pool { workers = 1 }
    local report = pool:call(shstore.stats, "luajit")
    pool:close()
    assert.same(all_but(), report)
  end)

  it("are checked without disturbing the program's hook", function()
    local before = 'local function hook() end debug.sethook(hook, "c", 1000)'
    local after = [[
      local found, mask, count = debug.gethook()
      assert(found == hook and mask == "c" and count == 1000)]]
    assert.same(all_but(), report_of(before, after))
  end)

  it("are reported as off where their checks fail", function()
    local before = [[
      require("ffi").abi = function() return false end
      require("shstore.luajit.bytecode").wrap = error]]
    assert.same(all_but("quick_encoder", "bytecode"), report_of(before))
  end)

  it("do not take a userdata of the host's generator for LuaJIT's", function()
    local before = [[
      local generator = newproxy()
      math.random = function() return generator and 0.5 end
      math.randomseed = function() return generator end]]
    assert.same(all_but "random_state", report_of(before))
  end)

  it("are the only subject that stats has", function()
    assert.matches('subject must be "luajit" or nil', support.error_of(shstore.stats, "jit"))
  end)
end)
