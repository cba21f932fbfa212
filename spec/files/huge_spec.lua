local ffi = require "ffi"
local helpers = require "spec.files.helpers"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

ffi.cdef [[
  int huge_spec_madvise(void *, size_t, int) asm("madvise");
  int huge_spec_fcntl(int, int, ...) asm("fcntl");
]]

local COUNT = 2 ^ 32 + 5
local READ_WRITE, PRIVATE_ANONYMOUS, MADV_HUGEPAGE, F_SETPIPE_SZ = 3, 0x22, 14, 1031

local function require_memory()
  local available = support.read_file("/proc/meminfo"):match "MemAvailable:%s*(%d+)" * 1024
  local group_limit = tonumber(support.read_file "/sys/fs/cgroup/memory.max") or math.huge
  if support.sanitized then
    pending "it takes too long under a sanitizer"
  elseif math.min(available, group_limit) < 1.5 * COUNT then
    pending "it needs 6.5 GB of memory"
  end
  support.allow_seconds(300)
end

--- Takes next to no memory or time, since nearly all its pages are the system's one page of zeros.
local function sparse_storage()
  local zeros = posix.C.mmap(nil, COUNT, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0)
  ffi.C.huge_spec_madvise(zeros, COUNT, MADV_HUGEPAGE)
  local storage = shstore.wrap("uint8", zeros, COUNT)
  storage[5], storage[COUNT] = 5, 42
  return storage
end

--- What `receive` makes of the bytes that a child sends with `method`.
local function through_pipe(method, receive)
  support.require_linux "a pipe that a child inherits"
  require_memory()
  local reader, writer = posix.pipe()
  ffi.C.huge_spec_fcntl(writer, F_SETPIPE_SZ, ffi.new("int", 2 ^ 20))
  local child = support.fork(function()
    posix.C.close(reader)
    local storage = sparse_storage()
    assert(storage[method](storage, writer))
  end)
  posix.C.close(writer)
  local storage, problem = receive(reader)
  posix.C.close(reader)
  assert(storage, problem)
  child:get()
  return storage
end

local function assert_whole(storage)
  assert.same({ COUNT, 5, 0, 42 }, { #storage, storage[5], storage[COUNT - 1], storage[COUNT] })
end

describe("a storage of more than 2^32 elements", function()
  it("is written and read, goes to a job and back, and fits in no string", function()
    local storage = through_pipe("write", function(reader)
      return shstore.read("uint8", reader)
    end)
    assert_whole(storage)
    assert.error_matches(function()
      storage:bytes()
    end, "string")

    local pool = shstore.pool { workers = 1 }
    local last, returned = pool:call(function(given)
      return given[#given], given
    end, storage)
    pool:close()
    assert.equal(42, last)
    assert_whole(returned)
    returned:release()
    storage:release()
    shstore.trim()
  end)

  it("is saved and loaded", function()
    assert_whole(through_pipe("save", function(reader)
      return shstore.load(reader, { shared = false })
    end))
  end)

  it("is mapped", function()
    local path = support.tmpdir() .. "/sparse.npy"
    local file = assert(io.open(path, "wb"))
    file:write(helpers.npy(helpers.dictionary("|u1", "(4294967301,)"), "\0\0\0\0\5"))
    file:seek("cur", COUNT - 6)
    file:write "\42"
    file:close()
    assert_whole(assert(shstore.load(path, { mode = "read" })))
  end)
end)
