--- The conditions that a child process can be started under.
local ffi = require "ffi"
local namespace = require "spec.support.linux.namespace"
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local system = require "spec.support.system"

local C = posix.C
local conditions = {}

---@class spec.Conditions
---@field env? table<string, string|number|false> added to the environment; false removes
---@field limits? table<string, integer> as, core, cpu, data, fsize, memlock, nofile, nproc, stack
---@field tmpfs? table<string, integer> a private tmpfs of so many bytes on each directory
---@field cwd? string
---@field group? boolean lead a new process group, which `kill(-pid)` signals
---@field uid? integer run as another user
---@field args? string[] the arguments of a script
---@field stdin? string all that a script or command reads; by default a pipe for `child:write`

local RESOURCES =
  { cpu = 0, fsize = 1, data = 2, stack = 3, core = 4, nproc = 6, nofile = 7, memlock = 8, as = 9 }
local PR_SET_DUMPABLE = 4

--- True when a sanitizer's runtime is loaded, which takes far more memory and time.
conditions.sanitized = (os.getenv "LD_PRELOAD" or ""):find "san" ~= nil

--- Makes the spec pending if this machine or build cannot provide `wanted`.
---@param wanted spec.Conditions
function conditions.require(wanted)
  for _, name in ipairs { "limits", "tmpfs", "uid" } do
    if wanted[name] then
      system.require_linux("the option " .. name)
    end
  end
  local limits = wanted.limits or {}
  if wanted.tmpfs and not namespace.is_permitted() then
    scope.skip "mount namespaces are not permitted"
  elseif wanted.uid and C.getuid() ~= 0 then
    scope.skip "only root can run as another user"
  elseif (limits.as or limits.data) and conditions.sanitized then
    scope.skip "a sanitizer cannot run with limited address space"
  end
end

local function become(uid)
  posix.check(C.setgroups(0, nil), "setgroups")
  posix.check(C.setgid(uid), "setgid")
  posix.check(C.setuid(uid), "setuid")
  C.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
end

--- Puts this process under the conditions.
---@param wanted spec.Conditions
function conditions.apply(wanted)
  if wanted.group then
    posix.check(C.setpgid(0, 0), "setpgid")
  end
  if wanted.tmpfs then
    namespace.mount_tmpfs(wanted.tmpfs)
  end
  if wanted.cwd then
    posix.check(C.chdir(wanted.cwd), wanted.cwd)
  end
  for name, value in pairs(wanted.env or {}) do
    posix.check(value and C.setenv(name, tostring(value), 1) or C.unsetenv(name), name)
  end
  for name, most in pairs(wanted.limits or {}) do
    local resource = assert(RESOURCES[name], "unknown limit " .. name)
    posix.check(C.setrlimit(resource, ffi.new("uint64_t[2]", most, most)), "setrlimit " .. name)
  end
  if wanted.uid then
    become(wanted.uid)
  end
end

return conditions
