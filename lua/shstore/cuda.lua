--- Device memory. Loading this module does not load CUDA.
local check = require "shstore.check"
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.cuda"

---@class shstore.Storage
--- A copy on "cpu", "cuda" or "cuda:N", even if the storage is there already.
---@field to fun(self, device: string): shstore.Storage
--- Page-locks the whole host memory behind it, for faster copies to a device.
---@field pin fun(self): shstore.Storage
--- Whether `pin` is in force.
---@field is_pinned fun(self): boolean

---@param device string
function methods.to(self, device)
  return methods.clone(self, { device = check.type(device, "device", "string") })
end

methods.pin = native.pin
methods.is_pinned = native.is_pinned

---@alias shstore.Device integer|string a number from 0, "cuda" or "cuda:N"

---@class shstore.CudaStats
---@field live_bytes integer in this process's storages
---@field lent_bytes integer released here, but still held by a message or another process
---@field cached_bytes integer kept for later storages
---@field blocks integer the allocations that hold those three
---@field imported_blocks integer other processes' allocations that are open here
---@field imported_bytes integer in those

---@class shstore.cuda
--- True, or false and the reason. It loads and starts the runtime.
---@field available fun(): boolean, string?
--- How many devices there are; 0 if CUDA is not available.
---@field device_count fun(): integer
--- Waits for all the work that this process has queued on the device.
---@field synchronize fun(device: shstore.Device?): nil
--- Frees every block that no storage, message or importer needs.
---@field empty_cache fun(): nil
--- The allocator's figures, for one device or all.
---@field stats fun(device: shstore.Device?): shstore.CudaStats
--- For raw CUDA IPC: the device, the block's handle and size, and the storage's offset in it.
---@field export fun(storage: shstore.Storage): integer, string, integer, integer
--- A storage on a block that another process has exported.
---@field open fun(type, device, handle: string, count, offset?): shstore.Storage?, string?, string?
local cuda = {
  available = native.available,
  device_count = native.device_count,
  synchronize = native.synchronize,
  empty_cache = native.empty_cache,
  stats = native.stats,
  export = native.export,
  open = native.open,
}

return { cuda = cuda }
