-- How one star moves. Edit this while the host runs, and its workers load it again.
log "loaded gravity.lua"

-- The pull falls as 1/r, so that every circular orbit has the same speed, as in a real galaxy.
return function(star, dt)
  local pull = dt / (star.x ^ 2 + star.y ^ 2)
  star.vx, star.vy = star.vx - star.x * pull, star.vy - star.y * pull
  star.x, star.y = star.x + star.vx * dt, star.y + star.vy * dt
end
