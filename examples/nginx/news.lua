-- Holds GET /?after=N until there is news with a higher number. Any program can publish the news,
-- and all workers count each client's requests in one dictionary.
local ffi = require "ffi"
local semaphore = require "ngx.semaphore"
local shstore = require "shstore"

ffi.cdef "int wake_on(int fd, void *semaphore);"

local REQUESTS_A_MINUTE, WAIT_SECONDS, A_DAY = 600, 30, 86400

local news = {}
local topic, visits, arrived, wake

-- Runs in the master, whose workers inherit both. A reload makes the new Lua state before it closes
-- the old one, so the names are still there to be opened, and they go when nginx does.
function news.open(topic_name, dict_name)
  topic = assert(shstore.open(topic_name) or shstore.topic { name = topic_name })
  visits = assert(shstore.open(dict_name) or shstore.dict { name = dict_name, bytes = 2 ^ 20 })
  wake = ffi.load(ngx.config.prefix() .. "wake.so")
end

local function wake_requests()
  local waiting = -arrived:count()
  if waiting > 0 then
    arrived:post(waiting)
  end
end

local function relay(_, readable)
  assert(wake.wake_on(topic:fd(), readable.sem) == 0)
  while not ngx.worker.exiting() do
    repeat
      local _, _, code = topic:receive(0)
    until code == "ETIMEDOUT" -- and so the descriptor is no longer readable
    wake_requests()
    readable:wait(A_DAY)
  end
  wake_requests()
  topic:release() -- which closes the descriptor
end

-- Runs in each worker. nginx runs every timer early when the worker is to exit.
function news.watch()
  local readable = semaphore.new()
  arrived = semaphore.new()
  assert(ngx.timer.at(0, relay, readable))
  assert(ngx.timer.every(A_DAY, function()
    readable:post()
    ngx.sleep(0.001) -- a post is acted on only at the next turn of the event loop
  end))
end

function news.answer()
  local count = visits:incr(ngx.var.remote_addr, 1, 60)
  if not count or count > REQUESTS_A_MINUTE then
    return ngx.exit(ngx.HTTP_TOO_MANY_REQUESTS)
  end
  local after = tonumber(ngx.var.arg_after) or 0
  while not ngx.worker.exiting() do
    local text, number = topic:latest()
    if text and number > after then
      return ngx.say(("news %d, from worker %d: %s"):format(number, ngx.worker.pid(), text))
    elseif not arrived:wait(WAIT_SECONDS) then
      break
    end
  end
  return ngx.exit(ngx.HTTP_NO_CONTENT)
end

return news
