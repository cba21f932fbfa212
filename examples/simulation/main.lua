-- The host's script. It is given its folder and the first frame, and returns what the host calls.
local shstore = require "shstore"

local folder, frame = ...
package.path = folder .. "/?.lua"

local Star = shstore.struct "float x, y, vx, vy;"
local pool = shstore.pool { start = "fresh", scoped = true, job_timeout = 10 }

local function move(first, last, from, to, dt)
  local gravity, old, new = require "gravity", from:data(Star), to:data(Star)
  for i = first - 1, last - 1 do
    new[i] = old[i]
    gravity(new[i], dt)
  end
end

local script = {}

-- Readers may still have the last frame, so each step writes a new one.
function script.step(dt)
  local following = shstore.new(Star, frame:size(1), { zero = false })
  pool:parallel_for(frame:size(1), move, frame, following, dt)
  frame:release()
  frame = following
  return frame
end

function script.reload()
  pool:reload "gravity"
end

return script
