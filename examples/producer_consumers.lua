-- A producer fills frames of samples and sends them down a channel. Consumers, each a process of
-- its own, take whichever frame is next and send back its loudness. No sample is ever copied.
local shstore = require "shstore"

local FRAMES, SAMPLES, CONSUMERS = 200, 48000, 3

-- The small capacity holds the producer back, so that few frames exist at a time.
local frames = shstore.channel(4)
local levels = shstore.channel(FRAMES)

local function root_mean_square(samples)
  local sum = 0
  for i = 1, #samples do
    sum = sum + samples[i] ^ 2
  end
  return math.sqrt(sum / #samples)
end

-- Gives false once the channel is closed and nothing is left.
local function consume_one()
  local frame, problem, code = frames:receive()
  if code == "EPIPE" then
    return false
  end
  assert(frame, problem)
  return assert(levels:send { number = frame.number, level = root_mean_square(frame.samples) })
end

-- A scope releases what it received or made, so each frame's memory is recycled for a later one.
local function consume()
  local handled = 0
  while shstore.scope(consume_one) do
    handled = handled + 1
  end
  return handled
end

local function produce(number)
  local samples = shstore.new("float32", SAMPLES, { zero = false })
  for i = 1, SAMPLES do
    samples[i] = number * math.sin(i * 2 * math.pi / 100)
  end
  -- A channel cannot tell that every consumer has died, hence the timeout.
  assert(frames:send({ number = number, samples = samples }, 30))
end

local pool = shstore.pool { workers = CONSUMERS }
local consumers = {}
for id = 1, CONSUMERS do
  consumers[id] = pool:submit_to(id, consume)
end

for number = 1, FRAMES do
  shstore.scope(produce, number) -- the queued message goes on holding the samples
end
frames:close()

for id, consumer in ipairs(consumers) do
  print(("consumer %d handled %d frames"):format(id, consumer:get()))
end
pool:close()

for _ = 1, FRAMES do
  local report = assert(levels:receive(0))
  assert(math.abs(report.level - report.number / math.sqrt(2)) < 1e-3, "a frame was damaged")
end
print(("all %d frames arrived intact"):format(FRAMES))
