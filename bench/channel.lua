--- Channels, locks and atomics beside what the machine itself can do.
local bench = require "bench.support"
local posix = require "spec.support.posix"
local shstore = require "shstore"

local SMALL = { id = 1, kind = "move", x = 0.5, y = 2.5 }

local function fork(work)
  local pid = posix.fork()
  if pid == 0 then
    posix.exit(pcall(work) and 0 or 1)
  end
  return pid
end

--- A case with `count` children, each of which calls `serve(message, replies)` until the end.
local function served(name, options, serve, run)
  local requests, replies, pids
  local function loop()
    for message in
      function()
        return requests:receive()
      end
    do
      serve(message, replies)
    end
  end
  return {
    name = name,
    setup = function()
      requests, replies, pids =
        shstore.channel(nil, options.place), shstore.channel(nil, options.place), {}
      for i = 1, options.servers or 1 do
        pids[i] = fork(loop)
      end
    end,
    run = function(n)
      run(n, requests, replies)
    end,
    teardown = function()
      requests:close()
      for _, pid in ipairs(pids) do
        posix.C.waitpid(pid, nil, 0)
      end
      requests:release()
      replies:release()
    end,
  }
end

local function round_trip(name, value, options)
  return served(name, options or {}, function(message, replies)
    replies:send(message)
  end, function(n, requests, replies)
    for _ = 1, n do
      requests:send(value)
      assert(replies:receive())
    end
  end)
end

local function stream(name, value, options)
  return served(name, options or {}, function(message, replies)
    if message == true then
      replies:send(true)
    end
  end, function(n, requests, replies)
    for _ = 1, n do
      requests:send(value)
    end
    requests:send(true)
    replies:receive()
  end)
end

local NAMED = { place = { shared = "name" } }

bench.compare {
  name = "Channel round trip of a small table",
  latency = true,
  cases = {
    round_trip("channel", SMALL),
    round_trip("named channel", SMALL, NAMED),
    round_trip("16 receivers", SMALL, { servers = 16 }),
    bench.limits.socket_round_trip(),
  },
  targets = {
    { case = "channel", against = "Unix socket", faster = 5 },
    { case = "named channel", against = "Unix socket", faster = 5 },
    { case = "16 receivers", against = "Unix socket", within = 1.5 },
  },
}

bench.compare {
  name = "Channel round trip of a storage",
  cases = {
    round_trip("a number", 1),
    round_trip("4 KiB", shstore.new("uint8", 2 ^ 12)),
    round_trip("64 MiB", shstore.new("uint8", 2 ^ 26)),
  },
  targets = {
    { case = "64 MiB", against = "4 KiB", within = 1.5 },
    { case = "4 KiB", against = "a number", within = 2 },
  },
}

bench.compare {
  name = "Channel stream of small tables",
  items = 1,
  cases = { stream("one receiver", SMALL), stream("16 receivers", SMALL, { servers = 16 }) },
  targets = { { case = "16 receivers", against = "one receiver" } },
}

for _, bytes in ipairs { 2 ^ 11, 2 ^ 16, 2 ^ 20 } do
  local text = ("x"):rep(bytes)
  bench.compare {
    name = ("Channel stream of %d KiB strings"):format(bytes / 1024),
    bytes = bytes,
    cases = {
      stream("channel", text),
      stream("named channel", text, NAMED),
      bench.limits.memcpy(bytes),
    },
  }
end

local mutex, counter = shstore.mutex(), shstore.new("int64", 1)
local list = shstore.strings { "a/path/of/a/usual/length/0001.jpg", "another/one/0002.jpg" }

bench.compare {
  name = "Synchronisation with no contention",
  cases = {
    {
      name = "atomic_add",
      run = function(n)
        for _ = 1, n do
          counter:atomic_add(1, 1)
        end
      end,
    },
    {
      name = "lock and unlock",
      run = function(n)
        for _ = 1, n do
          mutex:lock()
          mutex:unlock()
        end
      end,
    },
    {
      name = "item of a string list",
      run = function(n)
        for i = 1, n do
          assert(list[i % 2 + 1] ~= "")
        end
      end,
    },
  },
}
