local ffi = require "ffi"
local interruptions = require "spec.support.interruptions"
local shstore = require "shstore"
local support = require "spec.support"

local VALUES = { 1, 2, 3 }

local function new_source()
  return shstore.from("uint8", VALUES, { shared = support.FD_OR_NAME })
end

local function release(object)
  return function()
    object:release()
  end
end

describe("making or opening a storage", function()
  local MAKERS = {
    "shstore.new('uint8', 3):copy(source)",
    "shstore.new('uint8', { 3LL }, { shared = 'name' }):copy(source)",
    "shstore.from('uint8', { 1, 2LL, 3 }, { shared = 'name' })",
    "shstore.from_buffer('uint8', '\\1\\2\\3')",
    "shstore.wrap('uint8', ffi.new('uint8_t[3]', 1, 2, 3), 3)",
    "shstore.wrap('uint8', source:data(), 3, source)",
    "shstore.ByteStorage(source, 1, 3)",
    "shstore.open(source:share())",
    "shstore.open(source:clone { shared = false }:share 'name')",
    "shstore.map('uint8', folder .. '/bytes', { keep_fd = true })",
    "shstore.map('uint8', folder .. '/bytes', { mode = 'shared' }):flush()",
    "shstore.load(folder .. '/a.npy')",
    "shstore.load(folder .. '/a.npy', { mode = 'read' })",
    "shstore.read('uint8', folder .. '/raw')",
    "source:weak():lock()",
  }

  local function each_maker(test)
    local folder, source = support.tmpdir(), new_source()
    support.write_file(folder .. "/bytes", source:bytes())
    assert(source:save(folder .. "/a.npy"))
    assert(source:write(folder .. "/raw"))
    for _, maker in ipairs(MAKERS) do
      local chunk = "local shstore, ffi, folder, source = ... return assert(" .. maker .. ")"
      local make = assert(load(chunk, "=" .. maker))
      test(function()
        return (make(shstore, ffi, folder, source))
      end, maker)
    end
  end

  it("leaks nothing when an error arrives, and works afterwards", function()
    each_maker(function(make, maker)
      interruptions.each_error(function(strike)
        local ok, made = strike(make)
        assert.same(VALUES, (ok and made or make()):totable(), maker)
      end)
    end)
  end)

  it("is not disturbed by a finalizer that does the same", function()
    each_maker(function(make, maker)
      interruptions.each_finalizer(function(strike)
        local _, made = assert(strike(function()
          assert.same(VALUES, make():totable())
        end, make))
        assert.same(VALUES, made:totable(), maker)
      end)
    end)
  end)
end)

describe("sharing a storage that a finalizer releases", function()
  it("succeeds or says so", function()
    local calls = { "share()", "share 'name'", "flush()", "fd()", "incref():decref()" }
    -- On Windows the source has a name, which an incref would keep past the end of the spec.
    calls = support.is_windows and { unpack(calls, 1, 3) } or calls
    for _, call in ipairs(calls) do
      local share = assert(load("local s = ... return s:" .. call))
      interruptions.each_finalizer(function(strike)
        local s = new_source()
        local ok, problem = strike(release(s), share, s)
        assert(ok or problem:find "released", problem)
        s:release()
      end)
    end
  end)
end)

describe("a file that a finalizer closes", function()
  it("is never used afterwards", function()
    local path, source = support.tmpdir() .. "/a.npy", new_source()
    for mode, call in pairs {
      wb = function(file)
        return source:save(file)
      end,
      rb = function(file)
        return shstore.load(file)
      end,
    } do
      interruptions.each_finalizer(function(strike)
        assert(source:save(path))
        local file = assert(io.open(path, mode))
        local ok, result, _, code = strike(function()
          file:close()
        end, call, file)
        local is_whole = ok and result and result:bytes() == source:bytes()
        assert(is_whole or code == "EINTR" or result:find "closed", result)
        pcall(file.close, file)
      end)
    end
  end)
end)

describe("a weak reference", function()
  it("gives the storage or nothing, whichever of them a finalizer releases", function()
    local function wrapped()
      return shstore.wrap("uint8", ffi.new("uint8_t[3]", VALUES), 3)
    end
    for _, make in ipairs { new_source, wrapped } do
      for _, victim in ipairs { "storage", "reference" } do
        interruptions.each_finalizer(function(strike)
          local s = make()
          local weak = s:weak()
          local ok, locked = strike(release(victim == "storage" and s or weak), function()
            return weak:lock() and s:weak():lock()
          end)
          assert(ok and (locked == nil or locked[3] == 3) or locked:find "released", locked)
        end)
      end
    end
  end)
end)

describe("a string list", function()
  local WORDS = { "a", ("long"):rep(50) }
  local BOXED_TWO = ffi.new("int64_t", 2)

  it("gives the right string or raises, whatever a finalizer does to it", function()
    for _, index in ipairs { 2, BOXED_TWO } do
      for _, meddle in ipairs {
        function(list)
          return list[1]
        end,
        function(list)
          list:release()
        end,
        function(list)
          pcall(list.share, list, "heap")
        end,
      } do
        interruptions.each_finalizer(function(strike)
          local list = shstore.strings(WORDS, { shared = "name" })
          local ok, text = strike(function()
            meddle(list)
          end, function()
            return #list == 2 and list[index]
          end)
          assert(ok and text == WORDS[2] or text:find "released", text)
          list:release()
        end)
      end
    end
  end)

  it("leaks nothing when an error arrives while it is made or read", function()
    interruptions.each_error(function(strike)
      local ok, text = strike(function()
        return shstore.strings(("a b"):gmatch "%a")[BOXED_TWO] .. shstore.strings(WORDS)[1]
      end)
      assert(not ok or text == "ba")
    end)
  end)
end)
