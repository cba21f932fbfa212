-- The host's script: it is given the stars, and returns the function that steps them.
local shstore = require "shstore"

local stars = ... -- a row of x, y, vx, vy for each
local pool = shstore.pool { scoped = true }

-- The pull falls as 1/r, so that every circular orbit has the same speed, as in a real galaxy.
local function move(first, last, dt)
  for i = first * 4 - 3, last * 4, 4 do
    local x, y = stars[i], stars[i + 1]
    local pull = dt / (x * x + y * y)
    local vx, vy = stars[i + 2] - x * pull, stars[i + 3] - y * pull
    stars[i], stars[i + 1], stars[i + 2], stars[i + 3] = x + vx * dt, y + vy * dt, vx, vy
  end
end

return function(dt)
  pool:parallel_for(stars:size(1), move, dt)
end
