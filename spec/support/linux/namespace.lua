--- Private mount namespaces, which give a process file systems that nobody else sees.
local ffi = require "ffi"
local files = require "spec.support.files"
local posix = require "spec.support.posix"

local C = posix.C
local namespace = {}

local CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
local MS_REC_PRIVATE = 0x44000
local CAPABILITY_VERSION_3 = 0x20080522

-- An ordinary user may mount only inside a user namespace. It keeps its own ids there.
local function enter_as_user()
  local uid, gid = C.getuid(), C.getgid()
  posix.check(C.unshare(CLONE_NEWUSER + CLONE_NEWNS), "unshare")
  files.write_file("/proc/self/setgroups", "deny")
  files.write_file("/proc/self/uid_map", ("%d %d 1"):format(uid, uid))
  files.write_file("/proc/self/gid_map", ("%d %d 1"):format(gid, gid))
end

--- Moves this process to a namespace of its own, with an empty tmpfs on each directory.
---@param sizes table<string, integer> bytes by directory; 0 for no limit
function namespace.mount_tmpfs(sizes)
  local is_root = C.getuid() == 0
  if is_root then
    posix.check(C.unshare(CLONE_NEWNS), "unshare")
  else
    enter_as_user()
  end
  posix.check(C.mount(nil, "/", nil, MS_REC_PRIVATE, nil), "mount")
  for directory, bytes in pairs(sizes) do
    posix.check(C.mount("tmpfs", directory, "tmpfs", 0, ("size=%d"):format(bytes)), "mount")
  end
  if not is_root then
    -- The new namespace granted every capability, which would hide permission errors.
    local header, none = ffi.new("uint32_t[2]", CAPABILITY_VERSION_3, 0), ffi.new "uint32_t[6]"
    posix.check(C.capset(header, none), "capset")
  end
end

--- Whether `mount_tmpfs` works here. A child finds out, as a failure halfway cannot be undone.
function namespace.is_permitted()
  local pid, status = posix.fork(), ffi.new "int[1]"
  if pid == 0 then
    posix.exit(pcall(namespace.mount_tmpfs, { ["/dev/shm"] = 0 }) and 0 or 1)
  end
  return C.waitpid(pid, status, 0) == pid and status[0] == 0
end

return namespace
