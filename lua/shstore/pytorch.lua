--- Sharing storages with PyTorch, through its own `file_system` protocol.
require "shstore"
local native = require "shstore.native.pytorch"

return {
  --- The arguments for `torch.UntypedStorage._new_shared_filename_cpu`: the manager's path, the
  --- name and the size in bytes. Memory that has no name moves, as in `s:share "name"`.
  ---@type fun(s: shstore.Storage): string, string, integer
  export = native.export,

  --- Opens what `_share_filename_cpu_()` returned, as a flat storage.
  ---@type fun(type: string, manager: string, name: string, nbytes: integer): shstore.Storage?, ...
  open = native.open,
}
