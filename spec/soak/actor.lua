--- The life of an actor: random activities, until it is killed or the round is over.
local activities = require "spec.soak.activities"
local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

ffi.cdef "int nice(int);"

-- Less than the round waits for an actor.
local CLOSING_SECONDS = 8

local choices = {}
for activity, weight in pairs(activities.weights) do
  for _ = 1, weight do
    choices[#choices + 1] = activity
  end
end

--- Heaps are left out: another actor's is kept while messages from this one may lead to it.
local function new_descriptors(before)
  local targets = {}
  for fd, target in pairs(support.descriptors()) do
    if not before[fd] and not target:find "shstore%-heap" then
      targets[#targets + 1] = target
    end
  end
  return table.concat(targets, ", ")
end

--- A descriptor stays while another actor, or a message, has its storage.
local function await_descriptors(actor, before)
  local left
  local ok = pcall(support.wait_until, function()
    activities.drain(actor)
    jit.flush()
    collectgarbage()
    shstore.trim()
    left = new_descriptors(before)
    return left == ""
  end, nil, CLOSING_SECONDS)
  assert(ok, "these descriptors stay open: " .. tostring(left))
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
  if not support.is_windows then
    ffi.C.nice(5)
  end
  math.randomseed(tonumber(seed) --[[@as number]])
  local descriptors = support.descriptors()
  while actor.board:atomic_load(#actor.board) == 0 do
    choices[math.random(#choices)](actor)
    actor.board:atomic_add(tonumber(number), 1)
  end
  activities.finish(actor)
  await_descriptors(actor, descriptors)
end
