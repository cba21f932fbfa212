--- What the specs of Torch7's threads share.
local posix = require "spec.support.posix"
local support = require "spec.support"
local threads = require "shstore.threads"

local helpers = {}

helpers.COPYING, helpers.SHARING = "threads.serialize", "threads.sharedserialize"

local USUAL_START = support.is_windows and "spawn" or os.getenv "SHSTORE_START"

--- Sets SHSTORE_START until the spec ends.
function helpers.use_start(start)
  posix.C.setenv("SHSTORE_START", start, 1)
  support.defer(function()
    posix.C.setenv("SHSTORE_START", USUAL_START or "", 1)
  end)
end

--- Chooses a serializer until the spec ends.
function helpers.use_serializer(name)
  threads.serialization(name)
  support.defer(function()
    threads.serialization(helpers.COPYING)
  end)
end

--- Describes `body(new_pool, start)` once for each start method. The pools end with the spec.
function helpers.each_start(describe, name, body)
  for _, start in ipairs(USUAL_START and { USUAL_START } or { "fork", "spawn" }) do
    describe(("%s (%s)"):format(name, start), function()
      body(function(...)
        helpers.use_start(start)
        local pool, results = threads.Threads(...)
        support.defer(function()
          pool:synchronize()
          pool:terminate()
        end)
        return pool, results
      end, start)
    end)
  end
end

--- Runs one job, and gives its results.
function helpers.call(pool, job, ...)
  local results
  pool:addjob(job, function(...)
    results = { n = select("#", ...), ... }
  end, ...)
  pool:synchronize()
  return unpack(results, 1, results.n)
end

--- Raises unless `fn(...)` raises a string that has `text` in it, and gives that string.
function helpers.assert_raises(text, fn, ...)
  local ok, problem = pcall(fn, ...)
  assert(not ok, "expected an error")
  assert(problem:find(text, 1, true), ("expected %q in: %s"):format(text, problem))
  return problem
end

--- Runs source text as `luajit -l shstore.compat script.lua` does.
function helpers.run_with_compat(start, source)
  local script = support.write_file(support.tmpdir() .. "/script.lua", source)
  local command = { support.luajit, "-l", "shstore.compat", script }
  return support.run(command, { env = { SHSTORE_START = start } })
end

return helpers
