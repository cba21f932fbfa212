--- The life of an actor: random activities, until it is killed or the round is over.
local activities = require "spec.soak.activities"
local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

ffi.cdef "int nice(int);"

local choices = {}
for activity, weight in pairs(activities.weights) do
  for _ = 1, weight do
    choices[#choices + 1] = activity
  end
end

--- Heaps are left out: another actor's is kept while messages from this one may lead to it.
local function has_new_descriptor(before)
  for fd, target in pairs(support.descriptors()) do
    if not before[fd] and not target:find "shstore%-heap" then
      return true
    end
  end
  return false
end

--- A descriptor stays while another actor, or a message, has its storage.
local function await_descriptors(actor, before)
  support.wait_until(function()
    activities.drain(actor)
    jit.flush()
    collectgarbage()
    shstore.trim()
    return not has_new_descriptor(before)
  end, "descriptors to be closed")
end

--- `handles` lead to what the round shares. Its board has the number of activities that each actor
--- has finished, and last a flag that ends the round.
---@param role "child"|"stranger"
return function(role, number, seed, ...)
  local actor, handles = { kept = {}, is_stranger = role == "stranger" }, { ... }
  for i, name in ipairs {
    "board",
    "queue",
    "post",
    "mutex",
    "ledger",
    "cache",
    "counts",
    "frames",
    "news",
  } do
    actor[name] = assert(shstore.open(handles[i]))
  end
  -- So that the killer keeps its pace on a busy machine.
  ffi.C.nice(5)
  math.randomseed(tonumber(seed) --[[@as number]])
  local descriptors = support.descriptors()
  while actor.board:atomic_load(#actor.board) == 0 do
    choices[math.random(#choices)](actor)
    actor.board:atomic_add(tonumber(number), 1)
  end
  activities.finish(actor)
  await_descriptors(actor, descriptors)
end
