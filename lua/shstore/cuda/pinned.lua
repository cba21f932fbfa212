local native = require "shstore.native.cuda"

--- A page-locked storage with the contents of a host storage: itself, or else a copy on the heap.
--- Part of a file mapping is always copied, since locking it would lock the whole file.
---@param storage shstore.Storage
---@return shstore.Storage
return function(storage)
  if native.pin_in_place(storage) then
    return storage
  end
  local copy = storage:clone()
  local ok, problem = pcall(native.pin, copy)
  if not ok then
    copy:release()
    error(problem, 0)
  end
  return copy
end
