--- The system calls that specs and benchmarks need, declared under private names so that they
--- cannot clash with anyone else's declarations.
local ffi = require "ffi"

local posix = { EINTR = 4, SIGNALS = require "spec.support.signals" }

local declarations = [[
  void _exit(int)
  int capset(void *, void *)
  int chdir(const char *)
  int clock_gettime(int, void *)
  int close(int)
  int closedir(void *)
  int dup2(int, int)
  int execvp(const char *, const char **)
  int fflush(void *)
  int fork(void)
  char *getcwd(char *, size_t)
  unsigned getgid(void)
  int getpid(void)
  unsigned getuid(void)
  int kill(int, int)
  int memfd_create(const char *, unsigned)
  int mkdir(const char *, unsigned)
  char *mkdtemp(char *)
  void *mmap(void *, size_t, int, int, int, long)
  int mount(const char *, const char *, const char *, unsigned long, const char *)
  int munmap(void *, size_t)
  void *opendir(const char *)
  int pipe2(int *, int)
  int open(const char *, int, ...)
  int poll(void *, unsigned long, int)
  int prctl(int, unsigned long, unsigned long, unsigned long, unsigned long)
  long pread(int, void *, size_t, long)
  long read(int, void *, size_t)
  char *readdir(void *)
  long readlink(const char *, char *, size_t)
  int setenv(const char *, const char *, int)
  int setgid(unsigned)
  int setgroups(size_t, const void *)
  int setpgid(int, int)
  int setrlimit(int, const void *)
  int setuid(unsigned)
  int sigaddset(void *, int)
  void *signal(int, void *)
  int sigprocmask(int, const void *, void *)
  int sigtimedwait(const void *, void *, const void *)
  int socketpair(int, int, int, int *)
  char *strerror(int)
  int unsetenv(const char *)
  int unshare(int)
  int usleep(unsigned)
  int waitpid(int, int *, int)
  long write(int, const void *, size_t)
]]

---@type table<string, function>
local C = {}
for result, name, parameters in declarations:gmatch "([^\n]-)([%w_]+)(%b())" do
  ffi.cdef(('%s spec_support_%s%s asm("%s");'):format(result, name, parameters, name))
  C[name] = ffi.C["spec_support_" .. name]
end
posix.C = C

local O_CLOEXEC, MFD_CLOEXEC = 0x80000, 1
local CLOCK_MONOTONIC = 1
local DIRENT_NAME_OFFSET = 19
local pollfd = ffi.typeof "struct { int fd; short events, revents; }"
local buffer = ffi.new "char[65536]"
local timespec = ffi.new "long[2]"

--- Passes on the result of a system call, or raises its error.
function posix.check(result, what)
  if result < 0 then
    error(what .. ": " .. ffi.string(C.strerror(ffi.errno())), 2)
  end
  return result
end

---@return number seconds on the monotonic clock
function posix.now()
  C.clock_gettime(CLOCK_MONOTONIC, timespec)
  return tonumber(timespec[0]) + tonumber(timespec[1]) * 1e-9
end

function posix.fork()
  C.fflush(nil)
  return posix.check(C.fork(), "fork")
end

--- Leaves without running the finalizers that belong to the parent.
function posix.exit(status)
  C.fflush(nil)
  C._exit(status)
end

---@return integer reader, integer writer
function posix.pipe()
  local ends = ffi.new "int[2]"
  posix.check(C.pipe2(ends, O_CLOEXEC), "pipe")
  return ends[0], ends[1]
end

--- A file with no name, for `contents`.
function posix.scratch_file(label)
  return posix.check(C.memfd_create("spec-" .. label, MFD_CLOEXEC), "memfd_create")
end

function posix.readable(fd, seconds)
  return C.poll(pollfd(fd, 1), 1, math.ceil((seconds or 0) * 1000)) > 0
end

---@return string? bytes nil at the end of the stream
function posix.read(fd, most)
  local count
  repeat
    count = C.read(fd, buffer, math.min(most or math.huge, ffi.sizeof(buffer)))
  until count >= 0 or ffi.errno() ~= posix.EINTR
  return posix.check(count, "read") > 0 and ffi.string(buffer, count) or nil
end

--- The whole of a seekable file, whatever its position.
function posix.contents(fd)
  local parts, offset = {}, 0
  repeat
    local count = posix.check(C.pread(fd, buffer, ffi.sizeof(buffer), offset), "pread")
    parts[#parts + 1], offset = ffi.string(buffer, count), offset + count
  until count == 0
  return table.concat(parts)
end

function posix.write(fd, bytes)
  local done = 0
  while done < #bytes do
    local count = C.write(fd, ffi.cast("const char *", bytes) + done, #bytes - done)
    if count >= 0 or ffi.errno() ~= posix.EINTR then
      done = done + tonumber(posix.check(count, "write"))
    end
  end
end

--- The sorted names in a directory; none if it cannot be read.
function posix.list(path)
  local names, directory = {}, C.opendir(path)
  if directory == nil then
    return names
  end
  local entry = C.readdir(directory)
  while entry ~= nil do
    local name = ffi.string(entry + DIRENT_NAME_OFFSET)
    if name ~= "." and name ~= ".." then
      names[#names + 1] = name
    end
    entry = C.readdir(directory)
  end
  C.closedir(directory)
  table.sort(names)
  return names
end

function posix.readlink(path)
  local length = C.readlink(path, buffer, ffi.sizeof(buffer))
  return length >= 0 and ffi.string(buffer, length) or nil
end

function posix.cwd()
  return ffi.string(C.getcwd(buffer, ffi.sizeof(buffer)))
end

function posix.program()
  return posix.readlink "/proc/self/exe"
end

--- Makes a directory that is named as `template` is, but for its last six X's.
function posix.mkdtemp(template)
  local path = ffi.new("char[?]", #template + 1, template)
  assert(C.mkdtemp(path) ~= nil, "cannot create " .. template)
  return ffi.string(path)
end

posix.remove = os.remove

--- A `ctype` that forked children share, unmapped when it is collected.
---@param fd? integer the file that holds it; without one it starts as zeros
function posix.shared(ctype, fd)
  local READ_WRITE, SHARED, ANONYMOUS = 3, 0x1, 0x20
  local bytes = ffi.sizeof(ctype)
  local address = C.mmap(nil, bytes, READ_WRITE, fd and SHARED or SHARED + ANONYMOUS, fd or -1, 0)
  posix.check(ffi.cast("intptr_t", address), "mmap")
  return ffi.gc(ffi.cast(ffi.typeof("$ *", ffi.typeof(ctype)), address), function()
    C.munmap(address, bytes)
  end)
end

return posix
