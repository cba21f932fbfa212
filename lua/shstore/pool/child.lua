--- What a pool's processes do before their first job.
local native = require "shstore.native.start"
local unfinished = require "shstore.pool.unfinished"
local worker = require "shstore.pool.worker"

local child = {}

--- By module: what a forked worker must do to the state that it inherited of another library.
---@type table<string, fun(seed: number)>
child.after_fork = {}

--- What the caller was loading when it made the pool.
---@type shstore.Unfinished
child.unfinished = {}

local is_fresh = false

--- A fresh state loads its modules later, but their C libraries are as the caller left them.
---@param seed number
local function repair_on_loading(seed)
  setmetatable(child.after_fork, {
    __newindex = function(repairs, name, repair)
      rawset(repairs, name, repair)
      repair(seed)
    end,
  })
end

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
  if is_fresh then
    repair_on_loading(seed)
  end
  unfinished.inherit(child.unfinished)
  -- The real one may close the state, which would run the finalizers of the caller's objects.
  rawset(os, "exit", function(status)
    native.leave(status)
  end)
end

--- The whole script of a spawned supervisor or worker.
---@param loading shstore.Unfinished
---@param invitation string
function child.accept(loading, invitation)
  child.unfinished = loading
  native.accept(invitation, child)
end

--- The whole script of a fresh state, before it is forked.
---@param loading shstore.Unfinished
---@return table child
function child.open_fresh(loading)
  child.unfinished, is_fresh = loading, true
  return child
end

return child
