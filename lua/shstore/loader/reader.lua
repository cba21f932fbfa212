--- The process that reads a stream's sources, in a seeded order, and cuts their items into batches.
--- It can start at any batch, by reading again what came before.
local errors = require "shstore.loader.errors"
local native = require "shstore.native.loader"
local payloads = require "shstore.loader.payload"
local seeds = require "shstore.loader.seeds"
local storage = require "shstore.storage"
local worker = require "shstore.pool.worker"

local reader = {}

--- The elements of a reading's `progress`. The caller sets the first, and looks at the others when
--- the reader has died.
local STOP, TURN, SOURCE, ITEMS = 1, 2, 3, 4
reader.STOP, reader.TURN, reader.SOURCE, reader.ITEMS = STOP, TURN, SOURCE, ITEMS

--- What travels to the reader once, and what it keeps from one job to the next.
---@class shstore.ReaderRecipe
---@field init? fun(id: integer)
---@field stream fun(source: any, epoch: integer): ...
---@field sources any[]
---@field seed number
---@field rank integer
---@field world integer
---@field shuffle boolean
---@field shuffle_buffer integer
---@field batch_size integer
---@field drop_last boolean
---@field repeats boolean whether to go over the sources again when they end
---@field skips boolean whether to go on after a source fails
---@field is_timed boolean
---@field is_inline boolean
---@field reading? shstore.Reading
---@field sent? shstore.Payload

---@class shstore.Reading
---@field recipe shstore.ReaderRecipe
---@field epoch integer
---@field progress shstore.Storage
---@field known table<integer, integer> by turn, where sources are already known to fail
---@field cuts shstore.Cut[] failures that are yet to be told
---@field number integer of the next batch
---@field entries shstore.Entry[] of that batch
---@field pass integer over the sources, from 0
---@field has_items boolean whether this pass has had any
---@field order integer[] this pass's sources
---@field shared table<integer, integer> for sources that all ranks read, the rank of the first item
---@field turn integer
---@field source? integer none between sources
---@field items integer that it has given
---@field iterator? { [1]: function, [2]: any, [3]: any }
---@field buffer shstore.Entry[]
---@field chooser userdata
local Reading = {}
Reading.__index = Reading

---@param recipe shstore.ReaderRecipe
---@param list integer[]
---@param ... integer what names the random stream
---@return integer[]
local function shuffled(recipe, list, ...)
  if not recipe.shuffle then
    return list
  end
  local slots, result = storage.new("uint32", #list, { shared = false }), {}
  native.draw(native.shuffle(recipe.seed, seeds.SOURCES, ...), slots, #list)
  for i = 1, #list do
    result[i] = list[slots[i]]
  end
  slots:release()
  return result
end

--- Whole sources are dealt to the ranks for as long as each gets one. Every rank reads the rest,
--- and takes its share of their items.
---@param recipe shstore.ReaderRecipe
---@param epoch integer
---@return integer[] order
---@return table<integer, integer> shared
local function deal(recipe, epoch)
  local all, own, shared = {}, {}, {}
  for source = 1, #recipe.sources do
    all[source] = source
  end
  local whole = #all - #all % recipe.world
  for place, source in ipairs(shuffled(recipe, all, epoch)) do
    local rank = (place - 1) % recipe.world
    if place > whole or rank == recipe.rank then
      own[#own + 1], shared[source] = source, place > whole and rank or nil
    end
  end
  return own, shared
end

---@param recipe shstore.ReaderRecipe
---@param epoch integer
---@param progress shstore.Storage
---@param known table<integer, integer>
---@return shstore.Reading
local function new_reading(recipe, epoch, progress, known)
  local order, shared = deal(recipe, epoch)
  return setmetatable({
    recipe = recipe,
    epoch = epoch,
    progress = progress,
    known = known,
    cuts = {},
    number = 1,
    entries = {},
    pass = 0,
    has_items = false,
    order = order,
    shared = shared,
    turn = 0,
    items = 0,
    buffer = {},
    chooser = native.shuffle(recipe.seed, seeds.BUFFER, epoch, recipe.rank),
  }, Reading)
end

--- Moves on to this pass's next source, if it has one.
---@return boolean
function Reading:take_turn()
  local source, progress = self.order[self.turn - self.pass * #self.order + 1], self.progress
  if source then
    self.turn, self.source, self.items, self.iterator = self.turn + 1, source, 0, nil
    progress[TURN] = 0
    progress[ITEMS], progress[SOURCE] = 0, source
    progress[TURN] = self.turn
  end
  return source ~= nil
end

--- Ranks that share a source must see the same items, so its draws do not depend on the rank.
function Reading:open()
  local recipe, source = self.recipe, self.source
  native.seed(seeds.generator, recipe.seed, seeds.SOURCE, self.epoch, self.pass, source)
  local step, invariant, control = recipe.stream(recipe.sources[source], self.epoch)
  if step == nil and type(invariant) == "string" then
    error(invariant, 0)
  elseif type(step) ~= "function" and not rawget(debug.getmetatable(step) or {}, "__call") then
    error("stream must return an iterator, got " .. type(step), 0)
  end
  self.iterator = { step, invariant, control }
end

--- The open source's next item, or nil at its end.
---@return any
function Reading:read_item()
  if self.known[self.turn] == self.items then
    return nil
  elseif not self.iterator then
    self:open()
  end
  local iterator = self.iterator --[[@as table]]
  local item, problem = iterator[1](iterator[2], iterator[3])
  if item == nil and type(problem) == "string" then
    error(problem, 0)
  end
  iterator[3] = item
  return item
end

--- Adds one item to the buffer. False at the end of the pass, or when told to stop.
---@return boolean
function Reading:pull()
  local recipe, progress = self.recipe, self.progress
  while progress[STOP] == 0 and (self.source or self:take_turn()) do
    if recipe.is_timed then
      worker.restart_clock()
    end
    local item, first = self:read_item(), self.shared[self.source]
    local is_ours = not first or (first + self.items) % recipe.world == recipe.rank
    if item == nil then
      self.source, self.iterator = nil, nil
    else
      local entry = is_ours and payloads.enter(item, self.source, self.items + 1)
      self.items = self.items + 1
      progress[ITEMS] = self.items
      if entry then
        self.buffer[#self.buffer + 1], self.has_items = entry, true
        return true
      end
    end
  end
  return false
end

--- Starts another pass over the same sources, if the epoch has a set length and they gave any
--- items.
---@return boolean
function Reading:begin_pass()
  local recipe = self.recipe
  if not (recipe.repeats and self.has_items) or self.progress[STOP] ~= 0 then
    return false
  end
  self.pass, self.has_items = self.pass + 1, false
  self.order = shuffled(recipe, self.order, self.epoch, recipe.rank, self.pass)
  return true
end

--- Completes the next batch, unless the stream ends first. After an error it can be called again.
function Reading:gather()
  local recipe, buffer, entries = self.recipe, self.buffer, self.entries
  while #entries < recipe.batch_size do
    if #buffer >= recipe.shuffle_buffer or not self:pull() then
      local count = #buffer
      if count > 0 then
        local chosen = native.choose(self.chooser, count)
        entries[#entries + 1] = buffer[chosen]
        buffer[chosen] = buffer[count]
        buffer[count] = nil
      elseif not self:begin_pass() then
        return
      end
    end
  end
end

--- Whether the batch is whole, which it is not if a source failed and may not be skipped.
---@return boolean
function Reading:gather_past_failures()
  while true do
    local ok, caught = errors.attempt(self.recipe.is_inline, self.gather, self)
    if ok then
      return true
    elseif not self.source then
      errors.pass_on(caught)
    end
    local cut = { turn = self.turn, source = self.source, items = self.items }
    cut.message = errors.message_of(caught)
    table.insert(self.cuts, cut)
    self.source, self.iterator = nil, nil
    if not self.recipe.skips then
      return false
    end
  end
end

--- Passes over the batches before `number`. A batch that is not full is the last.
---@param number integer
---@return shstore.Payload
function Reading:read(number)
  while true do
    local is_whole, entries = self:gather_past_failures(), self.entries
    local is_full = is_whole and #entries == self.recipe.batch_size
    local is_wanted = self.number == number and is_whole and (is_full or not self.recipe.drop_last)
    self.number, self.entries = self.number + 1, {}
    if not is_wanted then
      payloads.drop(entries)
    end
    if is_wanted or not is_full then
      local cuts = self.cuts
      self.cuts = {}
      return (payloads.pack(is_wanted and entries or {}, cuts))
    end
  end
end

--- The reader's `init`. The recipe is kept under this module, a key that no job will use.
---@param recipe shstore.ReaderRecipe
---@param id integer
function reader.begin(recipe, id)
  worker.current[reader] = recipe
  recipe.stream = seeds.seeded(recipe.stream)
  if recipe.init then
    recipe.init(id)
  end
end

--- A job that forgets the epoch, and lets go of its items.
function reader.stop()
  local recipe = worker.current[reader]
  local reading, sent = recipe.reading, recipe.sent
  recipe.reading, recipe.sent = nil, nil
  if reading then
    payloads.drop(reading.buffer)
    reading.progress:release()
  end
  if sent then
    payloads.release(sent)
  end
end

--- The job that gives the next batch. It gives nothing if that is not `number`, or the reading was
--- lost or has ended. The reading is taken out of the recipe while it changes, so that an error
--- loses it instead of leaving it half changed.
---@param number integer
---@return shstore.Payload?
function reader.read(number)
  local recipe = worker.current[reader]
  local reading, sent = recipe.reading, recipe.sent
  if not reading or reading.progress[STOP] ~= 0 or sent and reading.number ~= number then
    return nil
  end
  recipe.reading, recipe.sent = nil, nil
  if sent then
    payloads.release(sent)
  end
  local payload = reading:read(number)
  recipe.sent = payload
  if payload.count < recipe.batch_size then
    reading.number = math.huge
  end
  recipe.reading = reading
  return payload
end

--- The job that starts reading an epoch, and gives batch `number`.
---@param number integer
---@param epoch integer
---@param progress shstore.Storage
---@param known table<integer, integer>
---@return shstore.Payload?
function reader.start(number, epoch, progress, known)
  reader.stop()
  local recipe = worker.current[reader]
  recipe.reading = new_reading(recipe, epoch, progress, known)
  return (reader.read(number))
end

return reader
