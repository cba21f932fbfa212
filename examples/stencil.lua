-- Heat spreading through a plate. Each step reads one grid and writes the other, so workers can
-- take any rows at the same time, and parallel_for's return is the only barrier needed.
local shstore = require "shstore"

local SIZE, STEPS = 512, 600

local function diffuse(first, last, from, to)
  local old, new = from:data(), to:data()
  for row = first, last do
    for i = row * SIZE + 1, row * SIZE + SIZE - 2 do
      new[i] = 0.2 * (old[i] + old[i - 1] + old[i + 1] + old[i - SIZE] + old[i + SIZE])
    end
  end
end

local function total_heat(grid)
  local total = 0
  for i = 1, #grid do
    total = total + grid[i]
  end
  return total
end

local current, following =
  shstore.new("float64", { SIZE, SIZE }), shstore.new("float64", { SIZE, SIZE })
local middle = SIZE / 2
current:row(middle)[middle] = 1000

-- The caller takes rows too, so it counts as one of the four.
local pool = shstore.pool({ workers = 3, scoped = true }):with { caller = true }
for _ = 1, STEPS do
  -- The top and bottom rows stay cold, which leaves SIZE - 2 to compute.
  pool:parallel_for(SIZE - 2, diffuse, current, following)
  current, following = following, current
end
pool:close()

print(("After %d steps in %d processes:"):format(STEPS, #pool + 1))
for distance = 0, 40, 8 do
  local heat = current:row(middle)[middle + distance]
  print(("%3d cells out  %.4f  %s"):format(distance, heat, ("#"):rep(heat * 60)))
end
assert(math.abs(total_heat(current) - 1000) < 1e-6, "heat is conserved")
