--- Device memory. Loading this module does not load CUDA.
local check = require "shstore.check"
local methods = require("shstore.native.storage").methods
local native = require "shstore.native.cuda"

---@class shstore.Storage
---@field to fun(self: shstore.Storage, device: string): shstore.Storage
---@field pin fun(self: shstore.Storage): shstore.Storage
---@field is_pinned fun(self: shstore.Storage): boolean

--- A copy on `device`, even if the storage is there already.
---@param device string "cpu", "cuda" or "cuda:N"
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
---@field imported_bytes integer

---@class shstore.cuda
---@field available fun(): boolean, string?
---@field device_count fun(): integer
---@field synchronize fun(device: shstore.Device?)
---@field empty_cache fun()
---@field stats fun(device: shstore.Device?): shstore.CudaStats
---@field export fun(storage: shstore.Storage): integer, string, integer, integer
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
