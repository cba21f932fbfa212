local ffi = require "ffi"
local helpers = require "spec.sharing.helpers"
local shstore = require "shstore"
local support = require "spec.support"
local win32 = require "spec.support.windows.win32"

local MIB = 2 ^ 20

ffi.cdef [[
  int GetKernelObjectSecurity(void *, uint32_t, void *, uint32_t, uint32_t *);
  int ConvertSecurityDescriptorToStringSecurityDescriptorA(void *, int, uint32_t, char **, void *);
]]

local function owner_and_access(handle)
  local advapi, OWNER_AND_DACL = ffi.load "advapi32", 5
  local descriptor, text = ffi.new "uint32_t[256]", ffi.new "char *[1]"
  handle = ffi.cast("void *", handle)
  local length = ffi.new "uint32_t[1]"
  if advapi.GetKernelObjectSecurity(handle, OWNER_AND_DACL, descriptor, 1024, length) == 0 then
    win32.check(0, "GetKernelObjectSecurity")
  end
  advapi.ConvertSecurityDescriptorToStringSecurityDescriptorA(
    descriptor,
    1,
    OWNER_AND_DACL,
    text,
    nil
  )
  return ffi.string(text[0])
end

describe("on Windows,", function()
  it("every section and event is open to its user alone", function()
    local s, seen = shstore.new("int8", 1, { shared = "name" }), 0
    for handle, what in pairs(support.descriptors()) do
      if what:find " shstore%-" then
        local owner, allowed =
          owner_and_access(handle):match "^O:([S%d-]+)D:%(A;;%w+;;;([S%d-]+)%)$"
        assert(owner and owner == allowed, what .. ": " .. owner_and_access(handle))
        seen = seen + 1
      end
    end
    -- The heap, its liveness lock, the table of sleepers, the name and its event.
    assert.equal(5, seen)
    s:release()
  end)

  it("pages that were given back are zeroed when they are used again", function()
    for _ = 1, 2 do
      local s = shstore.new("uint8", 4 * MIB)
      assert.is_nil(s:bytes():find "%Z")
      s:fill(9):release()
      shstore.trim()
    end
  end)

  it("a small heap serves ever larger storages up to its limit", function()
    local source = [[
      for size = 1, 32 do shstore.new("uint8", size * 2 ^ 20):fill(1):release() end
      print(#shstore.new("uint8", 32 * 2 ^ 20))
    ]]
    local child = helpers.start(source, { env = { SHSTORE_HEAP_LIMIT = 32 * MIB } })
    assert.equal("33554432\n", child:get())
  end)

  it("a file is mapped and opened by a long UTF-8 path, at any offset", function()
    local directory = support.tmpdir() .. "/" .. ("é"):rep(100)
    win32.check(win32.CreateDirectoryW(win32.wide(directory), nil), "mkdir")
    local path = directory .. "/日本" .. ("x"):rep(200)
    local s = assert(shstore.map("int32", path, { mode = "shared", offset = 70004, count = 2 }))
    assert.equal("5 5", helpers.open_elsewhere(s:fill(5):flush():share()))
    s:release()
    assert(shstore.map("int32", path, { unlink = true })):release()
    support.assert_fails("ENOENT", "日本", shstore.map("int32", path))
  end)

  for _, method in ipairs { "heap", "name", "file" } do
    it("a notify finds another process's wait on " .. method .. " memory", function()
      local s = helpers.from(method, "int32", { 0, 0, 0 }):slice(2, 2)
      -- Less than a wait's slice, so that only the notify can end it early.
      local source = [[
        local s, now = shstore.open(...), require("spec.support").now
        print "waiting"
        repeat
          s:atomic_store(1, 0)
          local began = now()
        until s:wait(1, 0, 0.15) and now() - began < 0.1
        s:atomic_store(2, 1)
      ]]
      local child = helpers.start(source, { args = { s:share() } })
      child:read_line()
      support.wait_until(function()
        if support.process_state(child.pid) == "S" then
          s:atomic_store(1, 1)
          s:notify(1)
        end
        return s:atomic_load(2) == 1
      end, "a wake-up")
      child:get()
    end)
  end

  it("what cannot exist raises, and names the alternative", function()
    local s =
      shstore.map("int8", support.write_file(support.tmpdir() .. "/a", "a"), { keep_fd = true })
    for alternative, call in pairs {
      ['"heap" or "name"'] = { shstore.new, "int8", 1, { shared = "fd" } },
      ["a storage with a name"] = { shstore.map, "int8", "n", { shm = true } },
      ["the handle from share()"] = { s.fd, s },
    } do
      assert.matches("on Windows; use " .. alternative, support.error_of(unpack(call)), 1, true)
    end
  end)
end)
