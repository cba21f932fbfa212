--- The child's side of the protocol in peer.lua, for peers written in Lua.
local measure = require "bench.support.measure"
local posix = require "spec.support.posix"

local now = posix.now
local serve = {}

io.stdout:setvbuf "line"

-- A peer whose thread has failed waits for it for ever, and would never see its input end.
local PR_SET_PDEATHSIG = 1
posix.C.prctl(PR_SET_PDEATHSIG, posix.SIGNALS.KILL, 0, 0, 0)

--- Requires a module, from the LuaRocks trees listed in BENCH_TREES if it is not on the usual
--- paths. Without it, the process says so and ends.
function serve.require(name)
  for tree in (os.getenv "BENCH_TREES" or ""):gmatch "[^:]+" do
    local share = tree .. "/share/lua/5.1"
    package.path = ("%s;%s/?.lua;%s/?/init.lua"):format(package.path, share, share)
    package.cpath = ("%s;%s/lib/lua/5.1/?.so"):format(package.cpath, tree)
  end
  -- The Lua states of Torch7's threads take their paths from the environment.
  posix.C.setenv("LUA_PATH", package.path, 1)
  posix.C.setenv("LUA_CPATH", package.cpath, 1)
  if not package.searchpath(name, package.path) then
    print(("missing: the module '%s' is not installed"):format(name))
    os.exit(0)
  end
  return require(name)
end

local verbs = {}

function verbs.run(job, times)
  local step, clock = job.step, job.clock or now
  local started = clock()
  if job.run then
    job.run(times)
  else
    for _ = 1, times do
      step()
    end
  end
  return clock() - started
end

function verbs.p99(job, seconds)
  local times, deadline = {}, now() + seconds
  repeat
    times[#times + 1] = verbs.run(job, 1)
  until now() > deadline
  return measure.quantile(times, 0.99)
end

-- Lanes deadlocks if an old linda is finalized in the middle of another's work, so none is left.
local function close(jobs, key)
  jobs[key].close()
  jobs[key] = nil
  collectgarbage()
  collectgarbage()
end

--- Answers until the input ends. A work is a name and perhaps a number, such as "return 4096".
---@param works table by name and configuration, makes `{ step, close, clock? }` from the number;
--- in the place of `step`, `run(n)` may do the work n times
function serve.forever(version, works)
  local jobs = {}
  print(version)
  for line in io.lines() do
    local verb, work, configuration, amount = line:match "([^\t]*)\t([^\t]*)\t?([^\t]*)\t?(.*)"
    local configurations, key = works[work:match "%a+"], work .. configuration
    if verb == "list" then
      local names = {}
      for name in pairs(configurations) do
        names[#names + 1] = name
      end
      print(table.concat(names, "\t"))
    elseif verb == "open" then
      jobs[key] = configurations[configuration](tonumber(work:match "%d+"))
      print "ok"
    elseif verb == "close" then
      close(jobs, key)
      print "ok"
    else
      print(verbs[verb](jobs[key], tonumber(amount)))
    end
  end
end

return serve
