--- Making, sharing, opening and releasing a storage by each method, beside the bare system calls.
local bench = require "bench.support"
local ffi = require "ffi"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

ffi.cdef [[
  int bench_fallocate(int, int, long, long) asm("fallocate");
  long bench_lseek(int, long, int) asm("lseek");
  int bench_unlink(const char *) asm("unlink");
]]

local C, system = posix.C, ffi.C
local BYTES = 2 ^ 20
local O_RDWR, O_NEW, READ_WRITE, MAP_SHARED, SEEK_END = 2, 0xc2, 3, 1, 2
local MODE = ffi.new("int", 384)

local directory = support.make_directory "bench"
local paths = { file = directory .. "/data", name = "/dev/shm/" .. support.unique_name() }

--- What a C program would do with no library. It reserves the pages, as anyone must who wants an
--- error rather than a bus error.
local bare = {}

function bare.create(method)
  local path = paths[method]
  local fd = posix.check(path and C.open(path, O_NEW, MODE) or C.memfd_create("bare", 1), "open")
  posix.check(system.bench_fallocate(fd, 0, 0, BYTES), "fallocate")
  return fd, C.mmap(nil, BYTES, READ_WRITE, MAP_SHARED, fd, 0)
end

function bare.release(method, fd, address)
  C.munmap(address, BYTES)
  C.close(fd)
  if paths[method] then
    system.bench_unlink(paths[method])
  end
end

--- The first touch is part of opening: until then a mapping is only a promise.
function bare.open(path)
  local fd = posix.check(C.open(path, O_RDWR), path)
  local size = system.bench_lseek(fd, 0, SEEK_END)
  local address = C.mmap(nil, size, READ_WRITE, MAP_SHARED, fd, 0)
  C.close(fd)
  ffi.cast("volatile uint8_t *", address)[0] = 1
  C.munmap(address, size)
end

local function create(method, path)
  if method == "file" then
    return assert(shstore.map("uint8", path, { mode = "shared", count = BYTES }))
  end
  return shstore.new("uint8", BYTES, { shared = method })
end

local function compare(name, ours, theirs)
  local function repeated(work)
    return function(n)
      for _ = 1, n do
        work()
      end
    end
  end
  bench.compare {
    name = name,
    cases = {
      { name = "shstore", run = repeated(ours) },
      { name = "system calls", run = repeated(theirs) },
    },
    targets = { { case = "shstore", against = "system calls", within = 2 } },
  }
end

local function compare_creating(method)
  compare(("create, share and release 1 MiB: %s"):format(method), function()
    local s = create(method, paths.file)
    s:share()
    s:release()
    if method == "file" then
      system.bench_unlink(paths.file)
    end
  end, function()
    bare.release(method, bare.create(method))
  end)
end

--- Another process has the memory, so that each open maps it afresh.
local function compare_opening(method)
  local done, news = support.event(), support.pipe()
  local issuer = support.fork(function()
    local s, fd, address = create(method, directory .. "/held"), bare.create(method)
    news:send { s:share(), paths[method] or ("/proc/%d/fd/%d"):format(support.pid(), fd) }
    done:wait(600)
    bare.release(method, fd, address)
    s:release()
  end)
  local handle, path = unpack(news:receive())
  compare(("open and release 1 MiB: %s"):format(method), function()
    local s = assert(shstore.open(handle))
    s[1] = 1
    s:release()
  end, function()
    bare.open(path)
  end)
  done:set()
  issuer:get()
end

local function hold_a_million()
  local name, count, storages = "a million live storages", 1e6, {}
  if not bench.is_wanted(name) then
    return
  end
  local before, start = shstore.stats(), bench.now()
  for i = 1, count do
    storages[i] = shstore.new("int32", 1)
    storages[i][1] = i
  end
  local made = bench.now()
  for i = 1, count do
    local opened = shstore.open(storages[i]:share())
    assert(opened[1] == i)
    opened:release()
  end
  local opened, after = bench.now(), shstore.stats()
  local function figure(what, value, unit, at_most)
    bench.figure { name = name .. ": " .. what, value = value, unit = unit, at_most = at_most }
  end
  figure("create", (made - start) / count * 1e9, "ns")
  figure("share and open", (opened - made) / count * 1e9, "ns")
  figure("added", after.mappings - before.mappings, "mappings", 100)
  figure("added", after.descriptors - before.descriptors, "descriptors", 0)
end

for _, method in ipairs { "heap", "fd", "name", "file" } do
  compare_creating(method)
  compare_opening(method)
end
support.remove_tree(directory)
hold_a_million()
