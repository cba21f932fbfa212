-- A game loop that has terrain generated in the background, and never waits for it.
local ffi = require "ffi"
local shstore = require "shstore"

ffi.cdef "int usleep(unsigned microseconds);"

local CHUNKS, SIDE = 12, 256

local function generate(x)
  local heights = shstore.new("float32", { SIDE, SIDE })
  for i = 1, #heights do
    local u, v = x + i % SIDE / SIDE, i / #heights
    for octave = 1, 8 do
      heights[i] = heights[i] + math.sin(u * 2 ^ octave) * math.cos(v * 2 ^ octave) / octave
    end
  end
  return heights
end

-- A job that crashes or hangs costs one chunk, and the game goes on. Being scoped, a worker lets
-- go of each chunk as soon as it has sent it.
local pool = shstore.pool { job_timeout = 10, scoped = true }
local world, arrived, frame = {}, 0, 0

local function request(x)
  pool:submit(generate, x):on_done(function(future)
    arrived = arrived + 1
    if future:status() == "done" then
      world[x] = future:get()
      print(("frame %2d: chunk %2d is in, with a corner at %.2f"):format(frame, x, world[x][1]))
    else
      print(select(2, pcall(future.get, future)))
    end
  end)
end

while arrived < CHUNKS do
  frame = frame + 1
  if frame <= CHUNKS then
    request(frame)
  end
  pool:poll() -- runs the callbacks of finished jobs; with none, it makes no system call
  ffi.C.usleep(16000) -- stands for drawing the frame
end
pool:close()
assert(#world == CHUNKS)
