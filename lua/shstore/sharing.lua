--- Handles, opening, weak references and statistics.
local bytecode = require "shstore.luajit.bytecode"
local check = require "shstore.check"
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.sharing"
local random = require "shstore.luajit.random"
local running = require "shstore.luajit.running"
local serializer = require "shstore.native.serializer"

--- Whatever was shared. It counts as every kind, so that it can be used as the one that it is.
---@class shstore.Opened: shstore.Storage, shstore.Channel, shstore.Topic, shstore.Dict
---@class shstore.Opened: shstore.Mutex, shstore.Condition, shstore.Strings

---@alias shstore.Method "heap"|"fd"|"name"|"file"|"cuda"

---@class shstore.OpenOptions
---@field type? shstore.Type the element type that it must have
---@field readonly? boolean gives a read-only storage
---@field timeout? number seconds to wait for a name to appear; the default is 0

---@class shstore.Weak
--- A new storage on the same memory, or nil once this process has no other.
---@field lock fun(self): shstore.Storage?
--- Whether this process's last storage on the memory is gone.
---@field expired fun(self): boolean
--- Ends the weak reference.
---@field release fun(self): shstore.Weak

---@class shstore.Storage
--- A handle: one line of text by which `shstore.open` finds it. Another method moves the memory.
---@field share fun(self, method?: shstore.Method, options?: shstore.NameOptions): string, ...
--- Whether another process can reach the memory.
---@field is_shared fun(self): boolean
--- How the memory is shared, or nil if it is private.
---@field sharing fun(self): shstore.Method?
--- The descriptor of an "fd" storage, or of a mapping made with `keep_fd`. Do not close it.
---@field fd fun(self): integer
--- Adds a reference that belongs to no process.
---@field incref fun(self): shstore.Storage
--- Drops a reference that `incref` added.
---@field decref fun(self): shstore.Storage
--- A reference that does not keep the memory alive.
---@field weak fun(self): shstore.Weak

methods.share = native.share
methods.is_shared = native.is_shared
methods.sharing = native.sharing
methods.fd = native.fd
methods.incref = native.incref
methods.decref = native.decref
methods.weak = require "shstore.native.weak"

---@class shstore.Stats
---@field live_bytes integer what anyone holds on this process's heap
---@field live_blocks integer how many blocks that is
---@field overhead_bytes integer the library's own blocks there, such as a pool's queues
---@field cached_bytes integer free heap memory that is kept for reuse
---@field mappings integer that shstore has in this process
---@field descriptors integer that shstore has in this process

--- The figures of the heap and the process; or, for "luajit", which uses of LuaJIT's internals
--- passed their checks.
---@param subject? "luajit"
---@return shstore.Stats|table<string, boolean>
local function stats(subject)
  if type(subject) ~= "string" then
    return (native.stats())
  elseif subject ~= "luajit" then
    check.refuse(subject, "subject", '"luajit" or nil')
  end
  return {
    quick_encoder = serializer.is_quick(),
    bytecode = bytecode.is_understood(),
    running_coroutine = running.coroutine_address ~= nil,
    hook_flags = running.has_hook_flags,
    random_state = random.generator ~= nil,
  }
end

return { open = native.open, stats = stats, trim = native.trim }
