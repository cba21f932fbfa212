--- What Torch7's interface adds to the pool's cost.
local bench = require "bench.support"
local shstore = require "shstore"
local threads = require "shstore.threads"

local function nothing() end

local function on_threads(name, serializer, run)
  local case, pool = { name = name }, nil
  function case.setup()
    threads.serialization(serializer)
    pool = threads(2)
  end
  function case.run(n)
    run(pool, n)
    pool:synchronize()
  end
  function case.teardown()
    pool:terminate()
  end
  return case
end

local function one_at_a_time(job)
  return function(pool, n)
    for _ = 1, n do
      pool:addjob(job, nothing)
      pool:dojob()
    end
  end
end

bench.compare {
  name = "An empty job through shstore.threads",
  cases = {
    on_threads("addjob, then dojob", "threads.serialize", one_at_a_time(nothing)),
    on_threads("addjob with a full queue", "threads.serialize", function(pool, n)
      for _ = 1, n do
        pool:addjob(nothing, nothing)
      end
    end),
    bench.limits.socket_round_trip(),
  },
  targets = { { case = "addjob, then dojob", against = "Unix socket", faster = 1 } },
}

local function mebibyte()
  return shstore.new("uint8", 2 ^ 20):fill(1)
end

bench.compare {
  name = "A job of shstore.threads fills and returns 1 MiB",
  bytes = 2 ^ 20,
  cases = {
    on_threads("shared", "threads.sharedserialize", one_at_a_time(mebibyte)),
    on_threads("copied", "threads.serialize", one_at_a_time(mebibyte)),
  },
}
