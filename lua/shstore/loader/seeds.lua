--- A loader's random streams. Each is named by the seed, its purpose and a few whole numbers.
local ffi = require "ffi"
local native = require "shstore.native.loader"
local random = require "shstore.luajit.random"

local seeds = { SHUFFLE = 0, SAMPLER = 1, SAMPLES = 2, SOURCES = 3, SOURCE = 4, BUFFER = 5 }

--- What the native module seeds.
seeds.generator = random.generator or native.blank(random.STATE_BYTES)

--- Makes `fn` draw from the stream that was last seeded. It needs a wrapper only where the host has
--- replaced `math.random`.
---@param fn function
---@return function
function seeds.seeded(fn)
  if random.generator then
    return fn
  end
  local words = ffi.cast("uint32_t *", seeds.generator)
  return function(...)
    math.randomseed(words[0])
    return fn(...)
  end
end

--- Runs a sampler on the epoch's stream, and leaves the caller's as it was.
---@param sampler fun(epoch: integer): any
---@param seed number
---@param epoch integer
---@return any
function seeds.run_sampler(sampler, seed, epoch)
  local callers = random.save()
  -- The caller's stream is restored both inside and after the `pcall`, since Ctrl-C may interrupt
  -- either.
  local ok, result = pcall(function()
    native.seed(seeds.generator, seed, seeds.SAMPLER, epoch)
    local chosen = seeds.seeded(sampler)(epoch)
    random.restore(callers)
    return chosen
  end)
  if not ok then
    random.restore(callers)
    error(result, 0)
  end
  return result
end

return seeds
