local ffi = require "ffi"
local helpers = require "spec.serializer.helpers"
local registry = require "shstore.serializer.registry"
local shstore = require "shstore"
local support = require "spec.support"

local round_trip, send, FUNCTIONS = helpers.round_trip, helpers.send, helpers.FUNCTIONS

--- Makes `name` a module of this process only, until the spec ends.
local function define_module(name, contents)
  package.loaded[name] = contents
  support.defer(function()
    package.loaded[name] = nil
  end)
  return contents
end

--- Runs `script` in a new process, with `value` decoded from `bytes` and modules from `directory`.
local function in_receiver(bytes, directory, script)
  local prelude = [[
    package.path = ... .. "/?.lua;" .. package.path
    local shstore, bytes = require "shstore", require("spec.support").read_file(... .. "/message")
  ]]
  support.write_file(directory .. "/message", bytes)
  return support.start(prelude .. script, { args = { directory } }):get()
end

describe("a registered value", function()
  it("travels by name, with no functions = true", function()
    local settings, callback = { io.stdout }, function() end
    send { settings = {}, callback }
    assert.equal(settings, shstore.register("settings", settings))
    shstore.register("callback", callback)
    local copy = round_trip { settings, callback, settings }
    assert(copy[1] == settings and copy[2] == callback and copy[3] == settings)
    assert.equal(callback, send(callback))
  end)

  it("is whatever the receiver registered, and must be registered there", function()
    local bytes = shstore.encode(shstore.register("greeting", { "sender" }))
    local output = in_receiver(
      bytes,
      support.tmpdir(),
      [[
      print(select(2, shstore.decode(bytes)))
      shstore.register("greeting", { "receiver" })
      print(shstore.decode(bytes)[1])]]
    )
    assert.matches('"greeting" is not registered in this process\tENOENT\nreceiver', output)
  end)

  it("is an ordinary value again once its name is given to another", function()
    local old, new = shstore.register("current", { 1 }), shstore.register("current", { 2 })
    assert(round_trip(old) ~= old and round_trip(new) == new)
  end)

  it("serves as the metatable of objects, cycles included", function()
    local Node = shstore.register("Node", { __index = { kind = "node" } })
    local node = setmetatable({}, Node)
    node.next = setmetatable({ next = node }, Node)
    local copy = round_trip(node)
    assert(getmetatable(copy) == Node and copy.next.kind == "node" and copy.next.next == copy)
  end)
end)

describe("encode and decode hooks", function()
  local function class_with(name, encode, decode)
    return shstore.register(name, {}, { encode = encode, decode = decode })
  end

  local function content_of(object)
    return object.content
  end

  it("map each object once, to values that may hold storages and other objects", function()
    local Box
    Box = class_with("Box", content_of, function(content)
      return setmetatable({ content = content, first = content[1][1] }, Box)
    end)
    local inner = setmetatable({ content = { shstore.from("int8", { 7 }) }, io.stdout }, Box)
    local copy = round_trip { inner, setmetatable({ content = { { 1 }, inner } }, Box) }
    assert(copy[1].first == 7 and copy[2].content[2] == copy[1] and copy[1][1] == nil)
  end)

  it("let a userdata travel", function()
    local proxy = newproxy(true)
    shstore.register("Proxy", getmetatable(proxy), { encode = type, decode = string.upper })
    assert.equal("USERDATA", round_trip(proxy))
  end)

  it("cannot refer to their own object", function()
    local object = setmetatable({}, class_with("Loop", content_of, print))
    object.content = { object }
    assert.matches("value's encoding[1] is the object being", helpers.refusal(object), 1, true)
  end)

  it("pass their errors on", function()
    local function fail()
      error "out of order"
    end
    local object = setmetatable({}, class_with("Failing", fail, fail))
    assert.matches("value.it could not be encoded: .*out of order", helpers.refusal { it = object })
    object = setmetatable({}, class_with("Failing", type, fail))
    assert.matches("out of order", (select(2, shstore.decode(shstore.encode(object)))))
  end)

  it("may encode and decode for themselves", function()
    local Sealed = class_with("Sealed", function(object)
      pcall(shstore.encode, { "refused", io.stdout })
      return shstore.encode(object.content)
    end, shstore.decode)
    local shared = { "shared" }
    local inner = setmetatable({ content = { 1, shared } }, Sealed)
    local copy = round_trip { shared, setmetatable({ content = { inner } }, Sealed), shared }
    assert.same({ shared, { { 1, shared } }, shared }, copy)
    assert.equal(copy[1], copy[3])
  end)

  it("raise when they encode or decode without end", function()
    local object = setmetatable({}, class_with("Endless", shstore.encode, print))
    assert.matches(
      "value could not be encoded.*hooks are nested more than 64",
      helpers.refusal(object)
    )
    local bytes, depth = nil, 0
    setmetatable(
      object,
      class_with("Endless", type, function()
        depth = depth + 1
        return shstore.decode(bytes) or error "too deep"
      end)
    )
    bytes = shstore.encode(object)
    assert.same({ "EINVAL", 64 }, { select(3, shstore.decode(bytes)), depth })
  end)

  it("may return temporaries, and collect the earlier ones", function()
    local Lazy = class_with("Lazy", function(object)
      collectgarbage()
      return { object[1], shstore.from("int32", object) }
    end, function(plain)
      return plain[1] + plain[2][1]
    end)
    local objects, expected = {}, {}
    for i = 1, 20 do
      objects[i], expected[i] = setmetatable({ i }, Lazy), 2 * i
    end
    assert.same(expected, round_trip(objects))
  end)

  it("fail the encode if they release a storage of the message", function()
    local storage = shstore.new("int8", 1)
    local Rude = class_with("Rude", function()
      return storage:release() and true
    end, print)
    assert.matches("was released", helpers.refusal { storage, setmetatable({}, Rude) })
  end)
end)

describe("modules", function()
  it("travel by name, with their functions, and ffi.C", function()
    local values = { math, math.sin, table.remove, print, _G, ffi.C, shstore, shstore.new }
    values[#values + 1] = shstore.register
    for i, copy in ipairs(send(values)) do
      assert(rawequal(values[i], copy), i)
    end
  end)

  it("are found when they were loaded, replaced or extended since the last message", function()
    for _ = 1, 3 do
      local module = define_module("changing", {})
      assert.equal(module, send(module))
      module.native = ("x"):gmatch "."
      assert.equal(module.native, send(module.native))
      module.compiled = loadstring "return"
      assert.equal(module.compiled, send(module.compiled))
    end
  end)

  it("no longer stand for a function that they have dropped", function()
    local old = loadstring "return 'old'"
    local module = define_module("patched", { get = old })
    assert.equal(old, send(old))
    module.get = loadstring "return 'new'"
    assert.equal("old", send(old)())
  end)

  it("do not stand for their data, or for a program's global functions", function()
    local module = define_module("data", { labels = { "cat" } })
    rawset(_G, "global_job", loadstring "return")
    finally(function()
      rawset(_G, "global_job", nil)
    end)
    assert(send(module.labels) ~= module.labels and send(_G.global_job) ~= _G.global_job)
  end)

  it("are copied like any table without functions = true", function()
    local module = define_module("constants", { answer = 42 })
    assert.equal(module, send(module))
    assert(round_trip(module) ~= module and round_trip(module).answer == 42)
  end)

  describe("in a receiver that has not loaded them", function()
    local SHAPES = [[
      local shapes = { Square = {}, log = io.stderr }
      shapes.__index, shapes.Square.__index = shapes, shapes.Square
      function shapes.area() return 0, shapes.log end
      function shapes.Square:area() return self.side ^ 2, shapes.log end
      return shapes]]
    local directory, bytes

    before_each(function()
      directory = support.tmpdir()
      local shapes =
        define_module("shapes", dofile(support.write_file(directory .. "/shapes.lua", SHAPES)))
      local square, point = setmetatable({ side = 3 }, shapes.Square), setmetatable({}, shapes)
      bytes = shstore.encode(function()
        return square:area() + point:area(), getmetatable(square) == require("shapes").Square
      end, FUNCTIONS)
    end)

    it("are required, so that objects of their classes have their methods", function()
      local script = "print(shstore.decode(bytes, { functions = true })())"
      assert.equal("9\ttrue\n", in_receiver(bytes, directory, script))
    end)

    it("are not loaded without functions = true", function()
      local script = "print(select(3, shstore.decode(bytes)), package.loaded.shapes)"
      local module = shstore.encode(require "shapes", FUNCTIONS)
      assert.equal("EPERM\tnil\n", in_receiver(module, directory, script))
    end)

    it("fail the decode by name if they are missing", function()
      local script = "print(select(2, shstore.decode(bytes, { functions = true })))"
      assert.matches("'shapes' not found.*ENOENT", in_receiver(bytes, support.tmpdir(), script))
    end)
  end)
end)

describe("an extension", function()
  local CELLS = [[
    local cells, fields = {}, setmetatable({}, { __mode = "k" })
    function cells.new(label)
      local cell = newproxy(true)
      fields[cell] = { label = label }
      getmetatable(cell).__index, getmetatable(cell).__newindex = fields[cell], fields[cell]
      return cell
    end
    require("shstore.serializer.registry").extend("cells", {
      pack = function(cell)
        if fields[cell] then return cell.label, { cell.next } end
      end,
      create = cells.new,
      fill = function(cell, body) cell.next = body[1] end,
    })
    return cells]]

  it("carries cycles through its objects, and is required by the receiver", function()
    local directory = support.tmpdir()
    local cells = dofile(support.write_file(directory .. "/cells.lua", CELLS))
    local first, second = cells.new "first", cells.new "second"
    first.next, second.next = second, first
    local output = in_receiver(
      shstore.encode(first),
      directory,
      [[
      print((select(3, shstore.decode(bytes))))
      local first = shstore.decode(bytes, { functions = true })
      print(first.label, first.next.label, first.next.next == first)]]
    )
    assert.equal("ENOENT\nfirst\tsecond\ttrue\n", output)
    first.next = io.stdout
    assert.matches("value's contents[1] is a file", helpers.refusal(first), 1, true)
  end)

  it("is offered tables with metatables and cdata, and may refuse one by raising", function()
    local Class, Point = {}, ffi.typeof "struct { int x; }"
    registry.extend("offered", {
      pack = function(value)
        if type(value) == "cdata" and ffi.istype(Point, value) then
          return value.x > 0 and value.x or error "a point left of the origin"
        end
        return getmetatable(value) == Class and 1 or nil
      end,
      create = Point,
    })
    local copy = round_trip { Point(5), setmetatable({}, Class) }
    assert.same({ 5, 1 }, { copy[1].x, copy[2].x })
    assert.matches("value.* a point left of the origin", helpers.refusal(Point(-1)))
  end)
end)

describe("a name that was sent before", function()
  local function name_in(value)
    local bytes = shstore.encode({ value }, FUNCTIONS)
    assert.equal(bytes, shstore.encode({ value }, FUNCTIONS))
    return bytes:match "remembered%.%a+"
  end

  it("is not used once its module has gone, or no longer has the member", function()
    local member = function() end
    local module = define_module("remembered.module", { member = member })
    assert.same({ "remembered.module", "remembered.module" }, { name_in(module), name_in(member) })
    module.member = function() end
    assert.is_nil(name_in(member))
    package.loaded["remembered.module"] = nil
    assert.is_nil(name_in(module))
  end)

  it("is not used once the value has another, or without functions = true", function()
    local module = define_module("remembered.module", { size = 1 })
    assert.equal("remembered.module", name_in(module))
    assert.is_nil(shstore.encode({ module }):find "remembered")
    shstore.register("remembered.registered", module)
    assert.equal("remembered.registered", name_in(module))
    shstore.register("remembered.registered", {})
    assert.equal("remembered.module", name_in(module))
  end)
end)
