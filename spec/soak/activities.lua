--- What an actor does. Each activity raises at a wrong value, or a failure that no kill explains.
local shstore = require "shstore"
local stamps = require "spec.soak.stamps"
local support = require "spec.support"

local KEPT, NAMES, CACHED = 12, 4, 24
local PRIVATE = { shared = false }

---@class soak.Actor
---@field kept table<integer, { storage: shstore.Storage, stamp: integer }>
---@field is_stranger boolean whether it has a heap of its own, which ends with it
---@field queue any a channel on the common heap, for storages of that heap
---@field post any a named channel, for anything
---@field mutex any
---@field ledger shstore.Storage two numbers that are equal whenever the mutex is free
---@field cache shstore.Dict on the common heap, for storages of that heap
---@field counts shstore.Dict a named one, which is often full
---@field frames shstore.Topic on the common heap, for storages of that heap
---@field news shstore.Topic a named one, for storages of the heap and of names
---@field last_frame? integer
---@field pool? shstore.Pool

local function pick(list)
  return list[math.random(#list)]
end

local function random_method()
  return pick { "heap", "heap", "heap", "heap", "heap", "heap", support.FD_OR_NAME, "name" }
end

--- Passes on a value, and raises at a failure whose code is not one of these.
local function expect(codes, value, message, code)
  assert(value or codes:find(code, 1, true), message)
  return value
end

local function is_from_a_kill(problem)
  return problem:find "killed by SIGKILL"
    or problem:find "exit status 137"
    or problem:find "supervisor died"
end

local function replace_kept(actor, storage, stamp)
  local slot = math.random(KEPT)
  local old = actor.kept[slot]
  actor.kept[slot] = { storage = storage, stamp = stamp }
  if old then
    stamps.check(old.storage, old.stamp):release()
  end
end

local function allocate(actor)
  local stamp = stamps.random()
  replace_kept(actor, stamps.new(stamp, random_method()), stamp)
end

local function some_kept(actor)
  allocate(actor)
  return actor.kept[math.random(KEPT)] or select(2, next(actor.kept))
end

--- A message on the common heap outlives its sender, and comes at most once.
local function queue_storage(actor)
  if not actor.is_stranger then
    local stamp = stamps.random()
    local message = { stamps.new(stamp), stamp, shstore.new("int32", 1), ("x"):rep(stamp % 3000) }
    expect("ETIMEDOUT", actor.queue:send(message, 0.002))
    message[1]:release()
  end
  local message = math.random(8) > 1 and expect("ETIMEDOUT", actor.queue:receive(0.002))
  if message then
    assert(message[3]:atomic_add(1, 1) == 1, "a message came twice")
    assert(#message[4] == message[2] % 3000, "a message is torn")
    replace_kept(actor, stamps.check(message[1], message[2]), message[2])
  end
end

local FORMS = {
  {
    make = function(storage)
      return storage:share()
    end,
    open = shstore.open,
  },
  { make = assert, open = assert },
  { make = shstore.encode, open = shstore.decode },
}
local ENCODED = #FORMS

--- Whatever form it takes, a storage from anywhere is either the right one or gone.
local function post_storage(actor)
  local kept = some_kept(actor)
  -- The bytes of a killed receiver are never decoded, and would rightly keep a descriptor open.
  local is_escrowed = kept.storage:sharing() == support.FD_OR_NAME
  local form = math.random(is_escrowed and ENCODED - 1 or ENCODED)
  local sent = FORMS[form].make(kept.storage)
  if
    not expect("ETIMEDOUT", actor.post:send({ form, sent, kept.stamp }, 0)) and form == ENCODED
  then
    shstore.discard(sent)
  end
  local message = math.random(8) > 1 and expect("ETIMEDOUT ESTALE", actor.post:receive(0))
  local storage = message and expect("ESTALE", FORMS[message[1]].open(message[2]))
  if storage then
    replace_kept(actor, stamps.check(storage, message[3]), message[3])
  end
end

local function contend_for_name(actor)
  local stamp = math.random(NAMES)
  local name = os.getenv "SPEC_NAME_PREFIX" .. stamp
  local storage = expect("EEXIST", shstore.from("int32", { stamp, stamp }, { name = name }))
    or expect("ENOENT", shstore.open(name))
  if storage then
    replace_kept(actor, stamps.check(storage, stamp), stamp)
  end
end

local function keep_ledger(actor)
  local ledger = actor.ledger
  for _ = 1, 20 do
    local _, news = assert(actor.mutex:lock())
    local first = ledger:atomic_load(1)
    assert(news == "EOWNERDEAD" or ledger:atomic_load(2) == first, "the mutex let two in")
    ledger:atomic_store(1, first + 1):atomic_store(2, first + 1)
    actor.mutex:unlock()
  end
end

local function check_cached(value)
  assert(#value[3] == value[2] % 3000, "a dictionary's value is torn")
  return stamps.check(value[1], value[2]), value[2]
end

--- The dictionary grows and shrinks, and its storages outlive whoever stored them.
local function cache_storage(actor)
  local cache, stamp = actor.cache, stamps.random()
  if not actor.is_stranger then
    local value = { stamps.new(stamp), stamp, ("x"):rep(stamp % 3000) }
    assert(cache:set(math.random(CACHED), value, pick { 0.01, 600 }))
    value[1]:release()
  end
  local value, problem = cache:get(math.random(CACHED))
  assert(not problem, problem)
  if value then
    replace_kept(actor, check_cached(value))
  end
  assert(cache:set(math.random(CACHED), nil))
  if math.random(40) == 1 then
    for _, cached in cache:pairs() do
      check_cached(cached):release()
    end
    cache:clear()
  end
end

--- A count only rises, and each text is one letter, as many times as that letter says.
local function count_and_store(actor)
  local counts = actor.counts
  for _ = 1, 50 do
    local before = counts:get "count"
    assert(counts:incr "count" > before, "a count was lost")
    local letter, text = math.random(255), counts:get(math.random(400))
    assert(not text or text == text:sub(1, 1):rep(3 * text:byte()), "a text is torn")
    text = math.random(8) > 1 and string.char(letter):rep(3 * letter) or nil
    expect("ENOSPC", counts:set(math.random(400), text, pick { 0.01, 600 }))
  end
end

local function check_published(value)
  assert(#value[3] == value[2] % 9000, "a topic's value is torn")
  return stamps.check(value[1], value[2]), value[2]
end

--- A frame outlives its publisher, and a reader gets frames in order. Some go out several times.
local function publish_frame(actor)
  if not actor.is_stranger then
    local stamp = stamps.random()
    local value = { stamps.new(stamp), stamp, ("x"):rep(stamp % 9000) }
    for _ = 1, math.random(3) do
      actor.frames:publish(value)
    end
    value[1]:release()
  end
  local value, number, code = actor.frames:receive(0)
  if expect("ETIMEDOUT", value, number, code) then
    assert(number > (actor.last_frame or 0), "a frame came twice")
    actor.last_frame = number
    replace_kept(actor, check_published(value))
  end
end

local function publish_news(actor)
  local stamp = stamps.random()
  local value = { stamps.new(stamp, pick { "heap", "name" }), stamp, ("x"):rep(stamp % 9000) }
  actor.news:publish(value)
  value[1]:release()
  value = expect("ESTALE", actor.news:latest())
  if value then
    replace_kept(actor, check_published(value))
  end
end

--- What select gives has news, unless another process was quicker, which only a channel allows.
local function select_and_receive(actor)
  local topics = { actor.frames, actor.news }
  for _, topic in ipairs(topics) do
    expect("ETIMEDOUT ESTALE", topic:receive(0))
  end
  local topic =
    topics[expect("ETIMEDOUT", shstore.select({ actor.frames, actor.news, actor.queue }, 0.005))]
  local value = topic and expect("ESTALE", topic:receive(0))
  if value then
    replace_kept(actor, check_published(value))
  end
end

--- The parent lets go and allocates anew, while the child looks at what it inherited.
local function fork(actor)
  local child = support.fork(function()
    for _ = 1, 20 do
      allocate(actor)
    end
  end)
  for _ = 1, 20 do
    allocate(actor)
  end
  if child:wait().signal ~= "KILL" then
    child:get()
  end
end

local function pool_options()
  return {
    workers = math.random(3),
    start = support.is_windows and "spawn" or pick { "fork", "fork", "fresh", "spawn" },
    max_jobs = pick { 5, 1e9, 1e9 },
    job_timeout = math.random(2) == 1 and 600 or nil,
    scoped = math.random(2) == 1,
  }
end

local function end_pool(actor)
  local pool = actor.pool
  actor.pool = nil
  if pool then
    pick { pool.close, pool.kill }(pool)
  end
end

local function with_any_priority(pool)
  return pool:with { priority = pick { "high", "normal", "normal", "low" } }
end

local function run_jobs(actor)
  actor.pool = actor.pool or shstore.pool(pool_options())
  local futures, sent = {}, {}
  for i = 1, math.random(24) do
    sent[i] = some_kept(actor)
    local storage, stamp = sent[i].storage, sent[i].stamp
    local pool = with_any_priority(actor.pool)
    futures[i] = i % 5 == 0 and pool:submit_to(math.random(#pool), stamps.echo, storage, stamp)
      or pool:submit(stamps.echo, storage, stamp, pick { "heap", "heap", "heap", "name" })
  end
  pick(futures):cancel { kill = math.random(8) == 1 }
  for i, future in ipairs(futures) do
    local ok, storage, text = pcall(future.get, future)
    if ok then
      assert(#text == sent[i].stamp % 600, "a result is torn")
      replace_kept(actor, stamps.check(storage, sent[i].stamp), sent[i].stamp)
    elseif future:status() ~= "cancelled" and not is_from_a_kill(storage) then
      -- A name outlives the worker that sent it only by the grace period, which is short here.
      assert(storage:find "had the name .* is gone", storage)
    end
  end
end

local function count_range(first, last, counts)
  for i = first, last do
    counts:atomic_add(i, 1)
  end
end

local function run_loop(actor)
  actor.pool = actor.pool or shstore.pool(pool_options())
  local pool = actor.pool:with { caller = math.random(2) == 1, timeout = pick { 600, math.huge } }
  pool = with_any_priority(pool)
  local counts = shstore.new("int32", math.random(100))
  local ok, problem = pcall(pool.parallel_for, pool, #counts, count_range, counts)
  for i = 1, #counts do
    assert(counts[i] == 1 or counts[i] == 0 and not ok, "a range was lost, or ran twice")
  end
  assert(ok, problem)
  local ends = pool:map(function(i)
    return counts[i]
  end, { 1, #counts })
  assert(ends[1] + ends[2] == 2, "map gave a wrong value")
end

local function reloaded_stamp()
  return package.loaded.soak_stamp
end

--- Whatever is killed, all the workers and their replacements have the same version.
local function reload_module(actor)
  actor.pool = actor.pool or shstore.pool(pool_options())
  local pool, stamp = actor.pool, stamps.random()
  local before = pool:call(reloaded_stamp)
  package.preload.soak_stamp = loadstring("return " .. stamp)
  local ok, problem = pcall(pool.reload, pool, "soak_stamp")
  assert(ok or is_from_a_kill(problem), problem)
  local seen = pool:broadcast(reloaded_stamp)
  for id = 1, #pool do
    assert(seen[id] == (ok and stamp or before), "a worker has the wrong version of a module")
  end
end

local function load_epoch()
  local options, seen = pool_options(), {}
  options.size, options.batch_size, options.shuffle = 200, 16, true
  options.fields, options.on_error = { row = { "int32", 300 } }, "skip"
  function options.sample(index, out)
    stamps.check(out.row, 0):fill(index)
  end
  local loader = shstore.loader(options)
  for batch, indices in loader:epoch() do
    for row = 1, #indices do
      assert(not seen[indices[row]], "a sample came twice")
      seen[indices[row]] = stamps.check(batch.row:row(row), indices[row])
    end
  end
  local counts = loader:stats()
  assert(counts.samples + counts.skipped == options.size, "a sample was lost")
  loader:close()
end

--- A pool may be lost, as it starts or later, but only to a kill.
local function with_workers(activity)
  return function(actor)
    local ok, problem = xpcall(activity, debug.traceback, actor)
    if not ok then
      assert(is_from_a_kill(problem), problem)
      end_pool(actor)
    end
  end
end

return {
  --- How often each is chosen.
  weights = {
    [allocate] = 100,
    [queue_storage] = 100,
    [post_storage] = 60,
    [contend_for_name] = 20,
    [keep_ledger] = 40,
    [cache_storage] = 40,
    [count_and_store] = 20,
    [publish_frame] = 60,
    [publish_news] = 30,
    [select_and_receive] = 15,
    [fork] = support.is_windows and 0 or 3,
    [with_workers(run_jobs)] = 20,
    [with_workers(run_loop)] = 10,
    [with_workers(reload_module)] = 4,
    [with_workers(load_epoch)] = 1,
    [end_pool] = 2,
    [shstore.stats] = 8,
    [shstore.trim] = 1,
  },

  ---@param actor soak.Actor
  drain = function(actor)
    while #actor.post > 0 do
      actor.post:receive(0)
    end
  end,

  --- Lets go of all that the actor has gathered.
  ---@param actor soak.Actor
  finish = function(actor)
    end_pool(actor)
    for _, kept in pairs(actor.kept) do
      stamps.check(kept.storage, kept.stamp):release()
    end
    -- On Windows a name stays open for a topic that has it, and a selected object has a thread's
    -- handles.
    if support.is_windows then
      for _ = 1, 2 do
        local stamp = stamps.random()
        actor.news:publish {
          shstore.from("int32", { stamp }, PRIVATE),
          stamp,
          ("x"):rep(stamp % 9000),
        }
      end
      for _, selected in ipairs { actor.frames, actor.news, actor.queue } do
        selected:release()
      end
    end
  end,
}
