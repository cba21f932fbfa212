-- What Windows and its other programs do, and wine does only when it is made to.
local ffi = require "ffi"
local helpers = require "spec.sharing.helpers"
local shstore = require "shstore"
local support = require "spec.support"
local win32 = require "spec.support.windows.win32"

ffi.cdef [[
  void *CreateNamedPipeA(const char *, uint32_t, uint32_t, int, int, int, int, void *);
  int WriteFile(void *, const void *, uint32_t, uint32_t *, void *);
]]

describe("a mutex whose owner's thread may not be opened", function()
  local OWNER = [[
    local ffi = require "ffi"
    ffi.cdef "int GetCurrentThreadId(void); int SetKernelObjectSecurity(intptr_t, int, void *);"
    local THIS_THREAD, DACL = -2, 4
    -- A self-relative descriptor, followed by its empty list.
    local nobody = ffi.new("uint32_t[7]", 0x80040001, 0, 0, 0, 20, 0x00080002, 0)
    local mutex = shstore.open(...)
    mutex:lock()
    assert(ffi.load("advapi32").SetKernelObjectSecurity(THIS_THREAD, DACL, nobody) ~= 0)
    print(ffi.C.GetCurrentThreadId())
    io.read()
  ]]

  it("stays the owner's, unless the thread is a later one with the same id", function()
    local name, FILE_MAP_WRITE, QUERY = "lock-" .. win32.GetCurrentProcessId(), 2, 0x800
    local mutex = shstore.mutex { name = name }
    local owner = helpers.start(OWNER, { args = { mutex:share() } })
    local thread = tonumber(owner:read_line())
    assert.is_true(win32.OpenThread(QUERY, 0, thread) == nil)
    assert.equal("ETIMEDOUT", select(3, mutex:lock(0.01)))

    -- The lock's word is the id and then a digest of the birth, which is changed here.
    local section = win32.check(win32.OpenFileMappingW(FILE_MAP_WRITE, 0, win32.wide(name)), "open")
    local words = ffi.cast("uint32_t *", win32.MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, 0))
    for i = 16, 64, 2 do
      if words[i] == thread and words[i + 1] % 2 == 1 then
        words[i + 1] = words[i + 1] + 2
      end
    end
    win32.UnmapViewOfFile(words)
    win32.CloseHandle(section)
    assert.same({ true, "EOWNERDEAD" }, { mutex:lock(0) })
    mutex:unlock()
    mutex:release()
    owner:kill():wait()
  end)
end)

describe("a named pipe", function()
  local DUPLEX, NOWAIT, MESSAGES, READ_WRITE = 3, 1, 4, 2
  local path = [[\\.\pipe\spec-]] .. win32.GetCurrentProcessId()

  -- Gives the server's end, as a handle and as a descriptor, once the client has connected.
  local function serve(mode, source)
    local pipe =
      win32.check(ffi.C.CreateNamedPipeA(path, DUPLEX, mode, 1, 4096, 4096, 0, nil), "a pipe")
    local fd = win32._open_osfhandle(ffi.cast("intptr_t", pipe), READ_WRITE)
    support.defer(function()
      win32._close(fd)
    end)
    local connect = 'local pipe = assert(io.open(..., "r+b")) print "connected" '
    local client = helpers.start(connect .. source, { args = { path } })
    client:read_line()
    return pipe, fd, client
  end

  it("does not end at a write of no bytes", function()
    local pipe, fd, client = serve(MESSAGES, 'print(assert(shstore.read("int8", pipe))[1])')
    win32.check(ffi.C.WriteFile(pipe, "", 0, ffi.new "uint32_t[1]", nil), "WriteFile")
    assert(shstore.from("int8", { 7 }):write(fd))
    assert.equal("7\n", client:get())
  end)

  it("that does not block is waited for, when full and when empty", function()
    local _, fd, client = serve(NOWAIT, 'assert(assert(shstore.read("int8", pipe)):write(pipe))')
    local s = shstore.new("int8", 50000):fill(7)
    assert(s:write(fd))
    assert.equal(s:bytes(), assert(shstore.read("int8", fd)):bytes())
    client:get()
  end)
end)

describe("save", function()
  it("waits for a program that has the old file open for a moment", function()
    local directory = support.tmpdir()
    local path = support.write_file(directory .. "/a.npy", "old")
    local source = 'io.read() assert(shstore.from("int8", { 7 }):save(...))'
    local saver = helpers.start(source, { args = { path } })
    -- Only now, or the child would inherit it.
    local scanner = assert(io.open(path, "rb"))
    saver:write "\n"
    -- Nobody can open the new file until it is complete.
    support.wait_until(function()
      for _, name in ipairs(support.list_directory(directory)) do
        local new = name:find "%.tmp$" and io.open(directory .. "/" .. name, "rb")
        if new then
          return new:close()
        end
      end
    end, "the new file")
    scanner:close()
    saver:get()
    assert.equal(7, shstore.load(path)[1])
  end)
end)
