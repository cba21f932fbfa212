--- What a pool's processes do before their first job.
local native = require "shstore.native.start"
local worker = require "shstore.pool.worker"

local child = {}

--- By module: what a forked worker must do to the state that it inherited of another library.
---@type table<string, fun(seed: number)>
child.after_fork = {}

--- Runs first in each new worker.
---@param id integer
---@param restarts integer
---@param seed number
function child.begin(id, restarts, seed)
  worker.current = { id = id, restarts = restarts }
  math.randomseed(seed)
  for _, repair in pairs(child.after_fork) do
    repair(seed)
  end
  -- Closing the state would run the finalizers of the caller's objects.
  local exit = os.exit
  rawset(os, "exit", function(status)
    exit(status)
  end)
end

--- The whole script of a spawned supervisor.
---@param invitation string
function child.accept(invitation)
  require "shstore"
  native.accept(invitation, child)
end

return child
