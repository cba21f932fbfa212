--- The interface of Torch7's `threads` package, on processes.
require "shstore"
local Threads = require "shstore.threads.pool"
local sync = require "shstore.threads.sync"

-- Older programs use the module itself as the class of pools.
return setmetatable({
  Threads = Threads,
  Thread = require "shstore.threads.thread",
  Mutex = sync.Mutex,
  Condition = sync.Condition,
  safe = sync.safe,
}, {
  __index = Threads,
  __newindex = Threads,
  __call = getmetatable(Threads).__call,
})
