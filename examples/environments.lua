-- 64 poles, each balanced on a cart, stepped in lockstep as a reinforcement learner would. Each
-- worker keeps its own environments, and only observations and actions are shared.
local shstore = require "shstore"

local COUNT, WORKERS, STEPS, ROUNDS = 64, 2, 500, 8

local observations = shstore.new("float32", { COUNT, 4 })
local actions, falls = shstore.new("int8", COUNT), shstore.new("int32", COUNT)

local function new_pole()
  return { x = 0, speed = 0, angle = (math.random() - 0.5) / 10, spin = 0 }
end

-- Pushes the cart left or right for 20 ms, and gives whether the pole is still up.
local function push(pole, direction)
  local sine, cosine = math.sin(pole.angle), math.cos(pole.angle)
  local thrust = (10 * direction + 0.05 * pole.spin ^ 2 * sine) / 1.1
  local turning = (9.8 * sine - cosine * thrust) / (2 / 3 - cosine ^ 2 / 22)
  pole.x, pole.speed = pole.x + pole.speed / 50, pole.speed + (thrust - turning * cosine / 22) / 50
  pole.angle, pole.spin = pole.angle + pole.spin / 50, pole.spin + turning / 50
  return math.abs(pole.x) < 2.4 and math.abs(pole.angle) < 0.21
end

-- Runs once in each worker, and again in any that replaces one. Each has neighbouring rows.
local function init(id)
  local worker = shstore.worker()
  worker.first, worker.last, worker.poles = (id - 1) * COUNT / WORKERS + 1, id * COUNT / WORKERS, {}
  for i = worker.first, worker.last do
    worker.poles[i] = new_pole()
  end
end

local function step()
  local worker = shstore.worker()
  for i = worker.first, worker.last do
    if not push(worker.poles[i], actions[i]) then
      worker.poles[i], falls[i] = new_pole(), falls[i] + 1
    end
    local pole = worker.poles[i]
    observations:put(i, 1, pole.x):put(i, 2, pole.speed):put(i, 3, pole.angle):put(i, 4, pole.spin)
  end
end

-- Each pole has a policy of its own: four weights, for its four observations.
local function decide(weights)
  for i = 1, COUNT do
    local lean = 0
    for k = 1, 4 do
      lean = lean + weights:at(i, k) * observations:at(i, k)
    end
    actions[i] = lean > 0 and 1 or -1
  end
end

-- Every policy becomes a variation on the one whose pole fell least.
local function breed(weights, spread)
  local best = 1
  for i, count in falls:ipairs() do
    best = count < falls[best] and i or best
  end
  local parent = weights:row(best):totable()
  for i = 1, COUNT do
    for k = 1, 4 do
      weights:put(i, k, parent[k] + (math.random() - 0.5) * spread)
    end
  end
end

local pool = shstore.pool { workers = WORKERS, init = init, seed = 1, scoped = true }
local weights, totals = shstore.new("float32", { COUNT, 4 }), {}
for round = 1, ROUNDS do
  breed(weights, 2 / 1.5 ^ round)
  falls:fill(0)
  for _ = 1, STEPS do
    decide(weights)
    pool:broadcast(step) -- returns when every environment has moved
  end
  totals[round] = 0
  for _, count in falls:ipairs() do
    totals[round] = totals[round] + count
  end
  print(("round %d: %4d falls in %d steps"):format(round, totals[round], COUNT * STEPS))
end
pool:close()
assert(totals[ROUNDS] < totals[1] / 10, "the poles were not balanced")
