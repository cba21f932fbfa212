--- Topics, select and descriptors. `make bench-peers` has the target against iceoryx.
local bench = require "bench.support"
local cases = require "bench.cases.topic"
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

for _, size in ipairs(cases.SIZES) do
  bench.compare(cases.of_size(size))
end

--- A child echoes numbers, and both sides wait for them with what `make_await(channel)` gives.
local function echo(name, make_await)
  local there, back, child, await
  local function receive(channel)
    local value = channel:receive(0)
    while value == nil do
      await()
      value = channel:receive(0)
    end
    return value
  end
  local case = { name = name }
  function case.setup()
    there, back = shstore.channel(), shstore.channel()
    child = support.fork(function()
      await = make_await(there)
      repeat
        local value = receive(there)
        back:send(value)
      until not value
    end)
    await = make_await(back)
  end
  function case.run(n)
    for i = 1, n do
      there:send(i)
      receive(back)
    end
  end
  function case.teardown()
    there:send(false)
    child:get()
    there:release()
    back:release()
  end
  return case
end

local function selecting(count)
  return function(channel)
    local list = { channel }
    for i = 2, count do
      list[i] = shstore.channel(1)
    end
    return function()
      shstore.select(list)
    end
  end
end

local function polling(channel)
  local fd = channel:fd()
  return function()
    posix.readable(fd, 60)
  end
end

bench.compare {
  name = "Channel round trip, waiting for several things",
  latency = true,
  cases = {
    echo("select of 2", selecting(2)),
    echo("select of 32", selecting(32)),
    echo("poll of the descriptor", polling),
    bench.limits.socket_round_trip(),
  },
  targets = {
    { case = "select of 2", against = "Unix socket" },
    { case = "poll of the descriptor", against = "Unix socket" },
  },
}

-- The nanoseconds that all of a process's threads have run.
local function cpu_time(pid)
  local total = 0
  for _, thread in ipairs(support.list_directory(("/proc/%d/task"):format(pid))) do
    local path = ("/proc/%d/task/%s/schedstat"):format(pid, thread)
    total = total + tonumber(support.read_file(path):match "%d+")
  end
  return total
end

local function idle_cpu(name, wait)
  if not bench.is_wanted(name) then
    return
  end
  local channel, is_ready = shstore.channel(), support.event()
  local child = support.fork(function()
    wait(channel, is_ready)
  end)
  is_ready:wait()
  posix.C.usleep(300000) -- past the spin and the first nap
  local before = cpu_time(child.pid)
  posix.C.usleep(1000000)
  local used = cpu_time(child.pid) - before
  bench.figure { name = name, value = used, unit = "ns", at_most = 0 }
  channel:send(true)
  child:get()
end

idle_cpu("A blocked select's CPU time in a second", function(channel, is_ready)
  local pool, gate = shstore.pool { workers = 1 }, shstore.channel()
  local list = { channel, shstore.topic(), pool:submit(function()
    return gate:receive()
  end) }
  is_ready:set()
  assert(shstore.select(list) == 1)
  pool:kill()
end)

idle_cpu("A watched idle channel's CPU time in a second", function(channel, is_ready)
  local fd = channel:fd()
  is_ready:set()
  assert(posix.readable(fd, 60))
end)
