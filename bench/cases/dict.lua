--- The work that is timed on dictionaries. shstore's and nginx's have the same three methods.
local posix = require "spec.support.posix"
local support = require "spec.support"

local VALUE = ("v"):rep(32)

--- Each makes `n` calls, with the keys in turn from `at`. They are source text, so that each job
--- has traces of its own.
local LOOP = [[
  local dict, keys, value, n, at = ...
  for _ = 1, n do
    at = at == #keys and 1 or at + 1
    assert(dict:%s)
  end
  return at
]]
local CALLS = { get = "get(keys[at])", set = "set(keys[at], value)", incr = "incr(keys[at], 1)" }

--- Fills the dictionary, and gives the keys in another order.
local function fill(dict, count, value)
  local keys = {}
  for i = 1, count do
    assert(dict:set("session:" .. i, value))
    keys[i] = "session:" .. i * 7919 % count + 1
  end
  return keys
end

local function start_partner(work)
  local orders, replies = support.pipe(), support.pipe()
  local pid = posix.fork()
  if pid == 0 then
    posix.exit(pcall(function()
      for n in orders.receive, orders do
        work(n)
        replies:send(n > 0)
        if n == 0 then
          return
        end
      end
    end) and 0 or 1)
  end
  return { pid = pid, orders = orders, replies = replies }
end

--- With two processes each makes all `n` calls, so a time is what one call takes its caller.
---@param call "get"|"set"|"incr"
---@param processes 1|2
---@return { run: fun(n: integer), close: function }
return function(dict, call, key_count, processes)
  local keys = fill(dict, key_count, call == "incr" and 0 or VALUE)
  local loop, at = assert(loadstring(LOOP:format(CALLS[call]))), key_count / 2
  local function work(n)
    at = loop(dict, keys, VALUE, n, at)
  end
  local partner = processes == 2 and start_partner(work)
  at = 1
  local function run(n)
    if partner then
      partner.orders:send(n)
    end
    work(n)
    if partner then
      partner.replies:receive()
    end
  end
  return {
    run = run,
    close = function()
      run(0)
      if partner then
        posix.C.waitpid(partner.pid, nil, 0)
      end
    end,
  }
end
