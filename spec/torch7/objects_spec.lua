local has_torch, torch = pcall(require, "torch")
if not has_torch then
  pending "Torch7's objects: Torch7 is not installed"
  return
end

local adapter = require "shstore.torch"
local ffi = require "ffi"
local helpers = require "spec.torch7.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local assert_raises = helpers.assert_raises

local classes = {}

local function round_trip(value)
  local options = { functions = true }
  return assert(shstore.decode(shstore.encode(value, options), options))
end

local Node = torch.class("spec.Node", classes)

function Node:__init(weight)
  self.weight = assert(weight)
end

describe("an object of a Torch7 class", function()
  it("is rebuilt without __init, with its cycles and its shared tensors", function()
    local node = classes.Node(adapter.totensor(shstore.new("float32", 1)))
    node.children, node.mutex, node.report = { node }, shstore.mutex(), print
    local copy = round_trip(node)
    copy.weight:fill(5)
    assert.same({ "spec.Node", 5 }, { torch.typename(copy), node.weight[1] })
    assert.is_true(rawequal(copy, copy.children[1]))
    assert.is_true(copy.mutex == node.mutex and copy.report == print)
  end)

  for _, prefix in ipairs { "", "__" } do
    it(("goes through its %swrite and %sread"):format(prefix, prefix), function()
      local Class = torch.class("spec.Hooked" .. prefix, "spec.Node", classes)
      Class.__version = 3
      Class[prefix .. "write"] = function(self, file)
        file:writeDouble(0.5)
        file:writeObject(nil)
        file:writeObject { self, self.weight }
        file:writeString "a\0b"
      end
      Class[prefix .. "read"] = function(self, file, version)
        self.found = { version, file:readDouble(), file:readObject() == nil }
        self.nested = file:readObject()
        self.text = file:readString "*a"
      end
      local object = classes["Hooked" .. prefix](adapter.totensor(shstore.new("int32", 1)))
      local copy = round_trip(object)
      copy.nested[2]:fill(9)
      assert.same({ { 3, 0.5, true }, "a\0b", 9 }, { copy.found, copy.text, object.weight[1] })
      assert.is_true(rawequal(copy, copy.nested[1]) and copy.weight == nil)
    end)
  end

  it("may have only one of the two hooks", function()
    torch.class("spec.Reader", "spec.Node", classes).read = function(self, file)
      self.doubled = file:readObject().weight * 2
    end
    torch.class("spec.Writer", "spec.Node", classes).write = function(self, file)
      file:writeObject { doubled = self.weight * 2 }
    end
    assert.equal(4, round_trip(classes.Reader(2)).doubled)
    assert.equal(6, round_trip(classes.Writer(3)).doubled)
  end)

  it("may have hooks that are written in C", function()
    local generator = torch.Generator()
    torch.manualSeed(generator, 7)
    local copy = round_trip(generator)
    assert.equal(torch.random(generator), torch.random(copy))
  end)

  it("leaves out a field that cannot be sent, with a warning", function()
    local ended = support.run [[
      local shstore, classes = require "shstore", {}
      require "shstore.torch"
      torch.class("spec.Log", classes)
      local log = classes.Log()
      log.file, log.pointer, log.count = io.stdout, require("ffi").new "void *", 2LL
      for key in pairs(shstore.decode(shstore.encode(log))) do print(key) end
    ]]
    assert.equal("count\n", ended.stdout)
    assert.matches("field file of a spec.Log cannot be sent", ended.stderr)
    assert.matches("field pointer of a spec.Log cannot be sent", ended.stderr)
  end)

  it("is refused by a process that lacks its class", function()
    local bytes = shstore.encode(classes.Node(1), { copy = true })
    local reader = 'print(require("shstore").decode(io.read "*a", { functions = true }))'
    assert.matches("unknown Torch class <spec.Node>", support.run(reader, { stdin = bytes }).stdout)
  end)

  it("is refused by name if it is on a GPU, or cannot be written", function()
    torch.class("torch.CudaHalfTensor", classes)
    local device_tensor = classes.CudaHalfTensor()
    assert_raises("a torch.CudaHalfTensor cannot cross", round_trip, { batch = device_tensor })
    assert_raises("is a torch.CudaHalfTensor", adapter.fromtensor, device_tensor)
    assert_raises("no way to write a torch.Timer", round_trip, torch.Timer())
  end)

  it("is refused by name if it is of tds, except that the default serializer copies it", function()
    ffi.cdef "typedef struct { int count; } spec_hash;"
    local Hash = ffi.typeof "spec_hash"
    torch.metatype("tds.Spec", {
      __factory = function()
        return Hash()
      end,
      __write = function(self, file)
        file:writeLong(self.count)
      end,
      __read = function(self, file)
        self.count = file:readLong()
      end,
    }, "spec_hash")
    local as_module = require("shstore.threads.serialization").as_module
    local copying, sharing = as_module(helpers.COPYING), as_module(helpers.SHARING)
    assert.equal(4, copying.load(copying.save(Hash(4))).count)
    assert_raises("a tds.Spec cannot be shared", sharing.save, Hash(4))
    assert_raises("a tds.Spec cannot be shared", round_trip, Hash(4))
  end)
end)

describe("a Torch7 class", function()
  it("travels by name", function()
    local Leaf = torch.class("spec.Leaf", "spec.Node", classes)
    for _, class in ipairs { torch.FloatTensor, classes.Node, Leaf } do
      assert.is_true(rawequal(class, round_trip(class)))
    end
  end)
end)

helpers.each_start(describe, "a data loader written for Torch7", function(_, start)
  it("runs unchanged, and delivers each sample of each epoch once", function()
    local command = { support.luajit, "-l", "shstore.compat", "spec/torch7/loader/train.lua" }
    local output = support.start(command, { env = { SHSTORE_START = start } }):get()
    assert.equal("epoch 1: 7 batches, 50 samples\nepoch 2: 7 batches, 50 samples\n", output)
  end)
end)
