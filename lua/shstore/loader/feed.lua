--- One epoch of a stream, as the caller sees it: keeping the reader ahead, and starting it again
--- when it has died. It has the interface of an indexed loader's plan.
---
--- Ctrl-C can raise anywhere. At worst the reader is then at the wrong batch, and is started again
--- as it would be after a death.
local check = require "shstore.check"
local futures = require "shstore.pool.future"
local payloads = require "shstore.loader.payload"
local reader = require "shstore.loader.reader"
local sources = require "shstore.loader.sources"
local storage = require "shstore.storage"

local feeds = {}

-- When readers die at different items, no source is blamed. This many deaths are allowed before a
-- batch has been read.
local MOST_BLAMELESS_DEATHS = 3

--- The jobs given to the reader since it was last started.
---@class shstore.Reads
---@field first integer
---@field progress shstore.Storage
---@field [integer] shstore.Future by batch

---@class shstore.Feed
---@field loader shstore.LoaderCore
---@field settings shstore.LoaderSettings
---@field epoch integer
---@field done integer batches that an earlier run delivered
---@field offset integer
---@field batches? integer none until the end has been read
---@field arrived integer the last batch that has been read
---@field payloads table<integer, shstore.Payload> of the batches that are read and not delivered
---@field reads? shstore.Reads
---@field cuts table<integer, shstore.Cut|{ items: integer, batch: integer }> by turn
---@field deaths integer since the last batch arrived
---@field last_death? string where that was
---@field problem? string why the next batch cannot be read
local Feed = {}
Feed.__index = Feed

---@param loader shstore.LoaderCore
---@param epoch integer
---@param from? shstore.Resumption
---@return shstore.Feed
function feeds.new(loader, epoch, from)
  local done, cuts = math.min(from and from.done or 0, loader.settings.batches or math.huge), {}
  for turn, items in pairs(from and from.cuts or {}) do
    cuts[turn] = { items = items, batch = 0 }
  end
  return setmetatable({
    loader = loader,
    settings = loader.settings,
    epoch = epoch,
    done = done,
    offset = 0,
    batches = loader.settings.batches,
    arrived = done,
    payloads = {},
    cuts = cuts,
    deaths = 0,
  }, Feed)
end

--- Tells the reader to drop its epoch. With no workers that job runs in the caller, so an error in
--- it is raised here.
---@param pool shstore.Pool
---@return shstore.Future? future none if the reader died with its supervisor
function feeds.stop_reader(pool)
  local sent, future = pcall(pool.submit, pool, reader.stop)
  if not sent then
    local is_gone = #pool > 0 and not pool:pids()[1]
    if not is_gone then
      error(future, 0)
    end
    return nil
  elseif future.state == "error" then
    futures.raise(future)
  end
  return future
end

--- For each source that failed in the first `done` batches, by turn: how many items it gave.
---@param done number
---@return table<integer, integer>
function Feed:cuts_within(done)
  local known = {}
  for turn, cut in pairs(self.cuts) do
    known[turn] = cut.batch <= done and cut.items or nil
  end
  return known
end

--- Has the reader go up to `prefetch` batches past this one, and gives this one's job.
---@param number integer
---@return shstore.Future
function Feed:ask(number)
  local reads = self.reads or { first = number, progress = storage.new("int64", reader.ITEMS) }
  local pool = assert(self.loader.reader)
  self.reads = reads
  for ahead = number, math.min(number + self.settings.prefetch, self.batches or math.huge) do
    if not reads[ahead] and ahead == reads.first then
      local known = self:cuts_within(math.huge)
      reads[ahead] = pool:submit(reader.start, ahead, self.epoch, reads.progress, known)
    elseif not reads[ahead] then
      reads[ahead] = pool:submit(reader.read, ahead)
    end
  end
  return reads[number]
end

--- Notes that a source failed while batch `number` was read.
---@param cut shstore.Cut
---@param number integer
function Feed:note(cut, number)
  if self.settings.on_error == "raise" then
    self.problem = sources.describe_cut(self.settings.sources, cut, self.epoch)
  else
    cut.batch = number
    self.cuts[cut.turn] = cut
  end
end

--- A source is blamed for a timeout, or when two readers have died at the same item.
---@param future shstore.Future that ended without results
---@param number integer
function Feed:recover(future, number)
  local progress, problem = self.reads.progress, futures.failure(future)
  local cut = { turn = progress[reader.TURN], items = progress[reader.ITEMS] }
  local place = cut.turn > 0 and future.state ~= "error" and cut.turn .. " " .. cut.items or nil
  if place and (place == self.last_death or future.state == "timeout") then
    cut.source = progress[reader.SOURCE]
    cut.message = problem:gsub("^worker 1", "the reader")
    self:note(cut, number)
    self.deaths = 0
  elseif future.state == "died" and self.deaths < MOST_BLAMELESS_DEATHS then
    self.deaths, self.last_death = self.deaths + 1, place
  else
    self.deaths = 0
    self.problem = "the stream's reader failed: " .. tostring(problem)
  end
end

--- Takes in a batch that the reader has sent. Returns whether it can be used.
---@param payload shstore.Payload
---@param number integer
---@return boolean
function Feed:accept(payload, number)
  local settings = self.settings
  for _, cut in ipairs(payload.cuts) do
    self:note(cut, number)
  end
  if not self.problem and settings.batches and payload.count < settings.batch_size then
    local problem = "the sources have no items for rank %d, which is to get %d batches (epoch %d)"
    self.problem = problem:format(settings.rank, settings.batches, self.epoch)
  end
  if self.problem then
    return false
  elseif payload.count < settings.batch_size then
    self.batches = number
  end
  self.payloads[number], self.deaths, self.last_death = payload, 0, nil
  self.arrived = number
  self.reads[number] = nil
  return true
end

--- Waits for the next batch to be read, or for a reason to stop waiting.
---@param timeout? number
function Feed:wait(timeout)
  local number = self.arrived + 1
  local future = self:ask(number)
  if not future:wait(timeout) then
    return
  elseif future.state ~= "done" then
    self:recover(future, number)
    self.reads = nil
    return
  end
  local payload = future[1]
  if not (payload and self:accept(payload, number)) then
    self.reads = nil
  end
end

--- Whether more batches are on their way from the reader.
---@return boolean
function Feed:is_reading()
  return not self.problem and self.arrived ~= self.batches
end

--- Whether a batch can be started now.
---@param number integer
---@return boolean
function Feed:has(number)
  if number > self.arrived and self:is_reading() then
    self:wait(0)
  end
  return number <= self.arrived
end

--- As `wait`, for when every earlier batch has been delivered. It raises the reader's failure, if
--- there was one, and the next call tries again.
function Feed:await()
  local problem = self.problem
  if problem then
    self.reads = nil
    self.problem = nil
    check.raise("%s", problem)
  end
  self:wait()
end

--- A batch's positions, in a new shared storage, and its items.
---@param number integer
---@return shstore.Storage
---@return shstore.Payload
function Feed:batch(number)
  local payload = self.payloads[number]
  local positions = storage.new("int64", payload.count, { zero = false })
  for row = 1, payload.count do
    positions[row] = (number - 1) * self.settings.batch_size + row
  end
  return positions, payload
end

--- The failures to report along with a batch, in their order.
---@param number integer
---@return shstore.Cut[]
function Feed:cuts_in(number)
  local cuts = {}
  for _, cut in pairs(self.cuts) do
    cuts[#cuts + 1] = cut.batch == number and cut or nil
  end
  table.sort(cuts, function(a, b)
    return a.turn < b.turn
  end)
  return cuts
end

--- Lets go of the items of a batch that has been delivered.
---@param number integer
function Feed:forget(number)
  local payload = self.payloads[number]
  if payload then
    payloads.release(payload)
    self.payloads[number] = nil
  end
end

--- Stops the reader, and lets go of the items. Repeatable.
function Feed:release()
  if self.reads then
    self.reads.progress[reader.STOP] = 1
    self.reads = nil
  end
  for number in pairs(self.payloads) do
    self:forget(number)
  end
  if not self.loader.is_closed then
    feeds.stop_reader(assert(self.loader.reader))
  end
end

return feeds
