local helpers = require "spec.serializer.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local send, FUNCTIONS = helpers.send, helpers.FUNCTIONS

local function new_counter(count)
  local function add(step)
    count = count + step
  end
  return add, function()
    return count
  end
end

describe("a function", function()
  it("has the upvalues that it had when it was encoded", function()
    local add, get = new_counter(1)
    local bytes = shstore.encode(get, FUNCTIONS)
    add(10)
    assert.equal(1, shstore.decode(bytes, FUNCTIONS)())
  end)

  it("shares upvalues with the closures of its message, and with no others", function()
    local add, get = new_counter(1)
    local one, other = send { add, get }, send { add, get }
    one[1](5)
    assert.same({ 6, 1, 1 }, { one[2](), other[2](), get() })
    assert.equal(debug.upvalueid(one[1], 1), debug.upvalueid(one[2], 1))
  end)

  it("shares an upvalue that is nil or false", function()
    for _, start in ipairs { {}, { false } } do
      local value = start[1]
      local pair = send {
        function(new)
          value = new
        end,
        function()
          return value
        end,
      }
      assert.equal(start[1], pair[2]())
      pair[1] "set"
      assert.equal("set", pair[2]())
    end
  end)

  it("can refer to itself, and to a table that holds it", function()
    local holder = {}
    local function factorial(n)
      return n == 0 and 1 or n * factorial(n - 1), holder
    end
    holder.factorial = factorial
    local copy = send(factorial)
    local result, held = copy(5)
    assert.same({ 120, true }, { result, held.factorial == copy })
  end)

  it("stays apart from another closure of its prototype", function()
    local function make()
      return function() end
    end
    local first, second = make(), make()
    local copy = send { first, second, first }
    assert(copy[1] ~= copy[2] and copy[1] == copy[3] and send(first) ~= send(first))
  end)

  it("has as many upvalues as LuaJIT allows", function()
    local names, values = {}, {}
    for i = 1, 60 do
      names[i], values[i] = "v" .. i, i
    end
    local list = table.concat(names, ",")
    local make =
      assert(loadstring(("local %s = ... return function() return %s end"):format(list, list)))
    assert.same(values, { send(make(unpack(values)))() })
  end)

  it("keeps its varargs, constants, children and debug information, over two hops", function()
    local function original(...)
      local function count(...)
        return select("#", ...) + 0.5
      end
      return count(...), { 1.5, key = "text" }, debug.getinfo(1, "l").currentline
    end
    local copy = send(send(original))
    assert.same({ original(nil, nil) }, { copy(nil, nil) })
    assert.equal(debug.getinfo(original, "S").source, debug.getinfo(copy, "S").source)
  end)

  it("travels when it was loaded without debug information, or is a whole chunk", function()
    local stripped = assert(loadstring(string.dump(select(2, new_counter()), true)))
    debug.setupvalue(stripped, 1, 7)
    assert.equal(7, send(stripped)())
    debug.setupvalue(stripped, 1, io.stdout)
    assert.matches("value's upvalue 1 is a file", helpers.refusal(stripped, FUNCTIONS))
    assert.equal(3, send(loadstring "return ... + 1")(2))
  end)

  it("keeps its 64-bit constants", function()
    assert.equal("5LL", tostring(send(loadstring "return function() return 5LL end")()()))
  end)

  it("finds globals in the receiver", function()
    local fn = setfenv(loadstring "return _VERSION", { _VERSION = "the sender's" })
    assert.equal(_G._VERSION, send(fn)())
  end)

  it("is refused by a decode without functions = true", function()
    local _, problem, code = shstore.decode(shstore.encode({ new_counter }, FUNCTIONS))
    assert.equal("EPERM", code)
    assert.matches("functions = true", problem)
  end)

  it("counts towards the limit on nesting", function()
    local chain = print
    for _ = 1, 201 do
      chain = select(2, new_counter(chain))
    end
    assert.matches("nested more than 200", helpers.refusal(chain, FUNCTIONS))
    assert.is_function(send(chain()))
  end)
end)

describe("the code of a prototype", function()
  it("is dumped and loaded once, however many closures are sent", function()
    send(function() end)
    local dump, load = spy.on(string, "dump"), spy.on(getfenv(0), "load")
    finally(function()
      dump:revert()
      load:revert()
    end)
    local function send_closure(i)
      assert.equal(
        i,
        send(function()
          return i
        end)()
      )
    end
    send_closure(0)
    local dumps, loads = #dump.calls, #load.calls
    for i = 1, 100 do
      send_closure(i)
      collectgarbage "step"
    end
    assert(dumps > 0 and loads > 0)
    assert.same({ dumps, loads }, { #dump.calls, #load.calls })
  end)

  it("is in a message once", function()
    local list = {}
    for i = 1, 100 do
      list[i] = new_counter(i)
    end
    assert(#shstore.encode(list, FUNCTIONS) < #shstore.encode(list[1], FUNCTIONS) + 100 * 12)
  end)

  it("is not taken for that of a collected one, and is kept in bounded memory", function()
    local function memory_after(first, last)
      for i = first, last do
        if send(loadstring("return " .. i))() ~= i then
          error("wrong code for " .. i)
        end
        collectgarbage "step"
      end
      support.collect()
      return collectgarbage "count"
    end
    local full = memory_after(1, 1024)
    local growth = memory_after(1025, 3072) - full
    assert(growth < 200, growth)
  end)
end)

describe("on a LuaJIT whose insides are not as expected", function()
  it("functions, modules and storages still travel", function()
    local script = [[
      require("ffi").abi = function() return false end
      require("shstore.luajit.bytecode").wrap = error
      local shstore, send = require "shstore", require("spec.serializer.helpers").send
      for i = 1, 3 do
        package.loaded["late" .. i] = {}
        local count, storage, module = i, shstore.new("int8", 1), require("late" .. i)
        local pair = send {
          function() count = count + 1 end,
          function() return count, storage, module end,
        }
        pair[1]()
        local got = { pair[2]() }
        assert(got[1] == i + 1 and got[2] == storage and got[3] == module)
      end]]
    support.start(script):get()
  end)
end)
