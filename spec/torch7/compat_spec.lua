local helpers = require "spec.torch7.helpers"
local support = require "spec.support"

helpers.each_start(describe, "shstore.compat", function(_, start)
  local function run(source)
    local ended = helpers.run_with_compat(start, source)
    assert(ended.ok, ended.stderr)
    return ended.stdout, ended.stderr
  end

  it("supplies every module of the package, in workers and threads too", function()
    local output = run [[
      local function check_modules()
        local threads = require "threads"
        assert(threads == require "shstore.threads")
        assert(require "threads.threads" == threads.Threads)
        assert(require "threads.safe" == threads.safe)
        assert(require "threads.queue"(1, "threads.serialize").isempty == 1)
        local storage = require("shstore").new("int32", 1)
        for name, is_same in pairs { serialize = false, sharedserialize = true } do
          local serializer = require("threads." .. name)
          local loaded = serializer.load(serializer.save(function() return storage end))
          assert((loaded() == storage) == is_same)
        end
        print(__threadid)
        io.flush()
      end
      check_modules()
      local threads = require "threads"
      threads(1, check_modules):terminate()
      threads.Thread(string.dump(check_modules)):free()
    ]]
    assert.equal("nil\n1\nnil\n", output)
  end)

  it("finishes the jobs of a pool that the program leaves running", function()
    local output, errors = run [[
      local threads = require "threads"
      local failing, pool = threads(1), threads(1)
      failing:addjob(function() end, function() error "too late" end)
      pool:addjob(function() return require("shstore").from("int32", { 7 }) end, function(storage)
        print(storage[1])
      end)
    ]]
    assert.equal("7\n", output)
    assert.matches("%[thread 1 endcallback%] .*too late", errors)
  end)

  it("only prints the errors of a thread", function()
    local output, errors = run [[
      local Thread = require("threads").Thread
      Thread("error 'at run time'"):free()
      Thread("not Lua"):free()
      Thread("os.exit(3)"):free()
      print "alive"
    ]]
    assert.equal("alive\n", output)
    assert.matches("PANIC: .*at run time.*PANIC: .*near 'not'.*PANIC: .*3", errors)
  end)
end)

describe("shstore.compat", function()
  it("refuses to come after the real package", function()
    local ended = support.run 'package.loaded.threads = {} require "shstore.compat"'
    assert.matches("threads is already loaded", ended.stderr)
  end)
end)
