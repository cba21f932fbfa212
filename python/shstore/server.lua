--- The Lua side of Python's Loader: `luajit server.lua LIBRARY_FOLDER`, with a channel's handle on
--- its standard input. That channel brings requests, `{ verb, replies, argument... }`. They are
--- answered in turn, each on its own channel, and one that fails with `{ error = message }`.
local library = ...
local handle = io.read "*a"
if handle == "" then
  return
end

package.path = ("%s/lua/?.lua;%s/lua/?/init.lua;%s"):format(library, library, package.path)
package.cpath = ("%s/?.so;%s"):format(library, package.cpath)
io.stdout:setvbuf "line"

local shstore = require "shstore"

local MOST_WAITING, BYTES_WAITING = 8, 8 * 2 ^ 20

---@type shstore.LoaderOptions
local options
---@type shstore.Loader
local loader
--- An epoch that has been begun, to learn its length and state, and has given no batch.
---@type { number: integer, iterator: function }?
local planned

--- A message handler. A worker's error has its own traceback. This file's lines are left out.
---@param problem any
---@return string
local function explain(problem)
  local message = tostring(problem):gsub("^[^\n]*server%.lua:%d+: ", "")
  if message:find "\nstack traceback:" then
    return message
  end
  local traceback = debug.traceback(message, 2):gsub("\n\t%[C%]: in function 'xpcall'.*", "")
  return (traceback:gsub("\n\t[^\n]*server%.lua:[^\n]*", ""))
end

--- The result of `fn(loader)`, or the reason that it has none, which Python raises if it is needed.
---@param fn function
---@return any
local function ask(fn)
  local ok, result = pcall(fn, loader)
  return ok and result or (result:gsub("^.-%.lua:%d+: ", ""))
end

---@param of shstore.Loader
---@return integer
local function length(of)
  return #of
end

--- The old loader stays if the new one cannot start.
---@param state? table
---@return table reply
local function replace_loader(state)
  local given = {}
  for key, value in pairs(options) do
    given[key] = value
  end
  -- Memory that is page-locked here would not be so in Python's process.
  given.resume, given.pinned = state, false
  local old = loader
  loader, planned = shstore.loader(given), nil
  if old then
    old:close()
  end
  return { epoch = state and state.epoch or 1, state = ask(loader.state) }
end

---@return string[]
local function value_fields()
  local names = {}
  for name, description in pairs(options.fields or {}) do
    names[#names + 1] = description == "value" and name or nil
  end
  return names
end

--- How many batches may wait for Python. Small ones come faster than a sleeping process wakes.
---@return integer
local function room_for_batches()
  local bytes = options.fields and 0 or math.huge
  for _, field in pairs(options.fields or {}) do
    local shape = type(field) == "table" and field or { field }
    local size = field == "value" and math.huge or shstore.new(shape[1], 1):nbytes()
    for i = 2, #shape do
      size = size * (shape[i] < 0 and math.huge or shape[i])
    end
    bytes = bytes + size * (options.batch_size or 1)
  end
  return bytes * MOST_WAITING <= BYTES_WAITING and MOST_WAITING or 1
end

local verbs = {}

---@param path string
---@param count integer
---@return table reply
function verbs.start(_, path, count, ...)
  local folder = path:match "^(.*)/"
  package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(folder, folder, package.path)
  _G.arg = { [0] = path, ... }
  local script, problem = loadfile(path)
  options = (script or error(problem, 0))(unpack(arg, 1, count))
  if type(options) ~= "table" then
    error(("%s must return the table of a loader's options, got %s"):format(path, options), 0)
  end
  local reply = replace_loader(options.resume)
  reply.values, reply.room = value_fields(), room_for_batches()
  return reply
end

---@param state table
---@return table reply
function verbs.resume(_, state)
  return replace_loader(state)
end

--- Beginning an epoch twice would lose the place that it resumed from.
---@param number integer
---@return table reply
function verbs.plan(_, number)
  if not planned or planned.number ~= number then
    planned = { number = number, iterator = loader:epoch(number) }
  end
  return { epoch = number, length = ask(length), state = ask(loader.state) }
end

--- Gives a function that says, after each batch, where the loader is. That is its state or, where
--- no batch can be dropped and so only `batch` changes, just that number, which is much cheaper.
---@param number integer the epoch
---@return fun(): any
local function follow_state(number)
  local state = ask(loader.state)
  local may_drop = options.stream or options.sampler or (options.on_error or "raise") ~= "raise"
  local next_batch, last = state.batch, not may_drop and state.epoch == number and #loader
  return function()
    if last and next_batch < last then
      next_batch = next_batch + 1
      return next_batch
    end
    return type(state) == "string" and state or loader:state()
  end
end

--- Each reply is `{ state, rows, batch }`, and one with no batch ends the epoch.
---@param replies shstore.Channel
---@param number integer
function verbs.run(replies, number)
  verbs.plan(replies, number)
  local iterator, whereabouts = assert(planned).iterator, follow_state(number)
  planned = nil
  local function send_batch()
    local batch, indices = iterator()
    local sent, problem, code = replies:send { whereabouts(), indices and #indices, batch }
    if not sent and code ~= "EPIPE" then
      error(problem, 0)
    end
    return sent ~= nil and batch ~= nil
  end
  -- One scope or the other releases each batch, so that Python's arrays alone keep it.
  local goes_on = true
  while goes_on and options.scoped do
    goes_on = send_batch()
  end
  while goes_on do
    local ok, result = shstore.scope(xpcall, send_batch, explain)
    if not ok then
      error(result, 0)
    end
    goes_on = result
  end
end

local requests = assert(shstore.open(handle))
local function next_request()
  local request, problem, code = requests:receive()
  assert(request or code == "EPIPE", problem)
  return request
end

for request in next_request do
  local verb, replies = request[1], request[2]
  local ok, reply = xpcall(verbs[verb], explain, unpack(request, 2, table.maxn(request)))
  if reply then
    replies:send(ok and reply or { error = reply })
  end
  replies:release()
end
if loader then
  loader:close()
end
