local ffi = require "ffi"
local helpers = require "spec.sharing.helpers"
local shstore = require "shstore"
local support = require "spec.support"

describe("incref", function()
  for _, method in ipairs { "heap", "name" } do
    it("keeps " .. method .. " memory between a release and an open", function()
      local s = helpers.from(method, "int32", { 1, 2 })
      local handle = s:incref():share()
      s:release()
      local source = "io.write(shstore.open(...):decref()[2])"
      assert.equal("2", helpers.start(source, { args = { handle } }):get())
      support.assert_fails("ESTALE", ".", shstore.open(handle))
    end)

    it("must come before each decref of " .. method .. " memory", function()
      local s = helpers.from(method, "int32", { 1 })
      s:incref():incref():decref():decref()
      assert.error_matches(function()
        s:decref()
      end, "outstanding")
    end)
  end

  it("follows a move", function()
    local s = shstore.from("int32", { 1, 2 }):incref()
    local handle = s:share "name"
    s:release()
    assert.equal(2, shstore.open(handle):decref()[2])
  end)

  it("does nothing to private, fd and file memory", function()
    for _, method in ipairs { false, "fd", "file" } do
      local s = helpers.from(method, "int32", { 1 })
      local weak = s:decref():incref():weak()
      s:release()
      assert.is_true(weak:expired())
    end
  end)
end)

describe("a weak reference", function()
  for _, method in ipairs { false, "heap", "fd", "name", "file" } do
    it("lasts as long as a view of " .. (method or "private") .. " memory", function()
      local s = helpers.from(method, "int16", { { 1, 2 }, { 3, 4 } })
      local weak, view = s:weak(), s:row(2)
      s:release()
      assert.is_false(weak:expired())
      local locked = weak:lock()
      assert.same({ { 2, 2 }, { 1, 2, 3, 4 } }, { locked:shape(), locked:totable() })
      view:release()
      assert.is_false(weak:expired())
      locked:release()
      assert.is_true(weak:expired())
      assert.is_nil(weak:lock())
    end)
  end

  it("expires when the storage is collected", function()
    local weak = shstore.new("int8", 1):weak()
    collectgarbage()
    assert.is_true(weak:expired())
    assert.matches("expired", tostring(weak))
  end)

  for _, method in ipairs { "heap", "fd", "name" } do
    it("expires though a message holds the " .. method .. " memory", function()
      local s = helpers.from(method, "int8", { 1 })
      local weak, message = s:weak(), shstore.encode(s)
      s:release()
      assert.is_true(weak:expired())
      assert.equal(1, shstore.decode(message)[1])
    end)
  end

  it("keeps a read-only view read-only", function()
    local view = shstore.new("int8", 1):readonly()
    assert.error_matches(function()
      view:weak():lock()[1] = 1
    end, "read%-only")
  end)

  it("can be released, twice, and then not used", function()
    local s = shstore.new("int8", 1)
    local weak = s:weak()
    weak:release()
    weak:release()
    assert.error_matches(function()
      weak:lock()
    end, "released")
    assert.error_matches(function()
      weak.lock(s)
    end, "must be a weak reference")
  end)

  it("gives wrapped memory that keeps its owner", function()
    local is_freed = false
    local function wrap()
      local owner = ffi.gc(ffi.new "int32_t[1]", function()
        is_freed = true
      end)
      return shstore.wrap("int32", owner, 1, owner)
    end
    local s = wrap()
    local locked = s:weak():lock()
    s:release()
    support.collect()
    assert.is_false(is_freed)
    locked:release()
  end)

  it("does not revive wrapped memory whose owner is being finalized", function()
    local weak, revived = nil, "unasked"
    local function abandon()
      local owner = ffi.new "int32_t[1]"
      weak = shstore.wrap("int32", owner, 1, owner):weak()
      -- Finalizers run newest first, so this one runs while the storage still has its count.
      getmetatable(newproxy(true)).__gc = function()
        revived = weak:lock()
      end
    end
    collectgarbage()
    abandon()
    collectgarbage()
    assert.is_nil(revived)
  end)
end)

describe("stats", function()
  local function change_by(make)
    collectgarbage()
    shstore.new("int8", 1):release()
    local before, kept = shstore.stats(), make()
    local change = shstore.stats()
    for key, value in pairs(before) do
      change[key] = change[key] - value
    end
    kept:release()
    return change
  end

  it("counts a heap storage's block", function()
    local change = change_by(function()
      return shstore.new("uint8", 1000)
    end)
    assert.same({ 1, 0 }, { change.live_blocks, change.descriptors })
    assert.is_true(change.live_bytes >= 1000)
  end)

  for method, descriptors in pairs { fd = 1, file = 0 } do
    it("counts what a storage of " .. method .. " memory takes", function()
      local change = change_by(function()
        return helpers.from(method, "uint8", { 1 })
      end)
      assert.same({ 1, descriptors, 0 }, { change.mappings, change.descriptors, change.live_bytes })
    end)
  end

  it("leaves out what a killed process held", function()
    shstore.new("int8", 1):release()
    local before, made = shstore.stats().live_bytes, support.event()
    local child = support.fork(function()
      local s = shstore.new("uint8", 2 ^ 20)
      made:set()
      support.event():wait()
      s:release()
    end)
    made:wait()
    assert.is_true(shstore.stats().live_bytes >= before + 2 ^ 20)
    child:kill():wait()
    assert.equal(before, shstore.stats().live_bytes)
  end)
end)

describe("trim", function()
  it("gives cached memory back", function()
    shstore.new("uint8", 2 ^ 22):fill(1):release()
    assert.is_true(shstore.stats().cached_bytes >= 2 ^ 22)
    shstore.trim()
    assert.equal(0, shstore.stats().cached_bytes)
  end)
end)
