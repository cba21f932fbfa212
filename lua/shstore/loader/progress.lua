--- The progress bar of one epoch, on standard error.
local native = require "shstore.native.loader"

local progress = {}

local WIDTH, REDRAW_SECONDS = 20, 0.1

---@class shstore.Bar
---@field epoch integer
---@field batches? integer unknown for most streams
---@field first shstore.Place where it began, which after a resume is not the epoch's start
---@field started number
---@field due number
---@field is_open boolean whether it has left the cursor on its line
local Bar = {}
Bar.__index = Bar

--- Nil unless standard error is a terminal.
---@param place shstore.Place
---@param batches? integer
---@return shstore.Bar?
function progress.new(place, batches)
  if not native.errors_go_to_terminal() then
    return nil
  end
  local bar = { epoch = place.epoch, batches = batches, first = place, is_open = false }
  bar.started, bar.due = native.now(), 0
  return setmetatable(bar, Bar)
end

---@param seconds number
---@return string
local function clock(seconds)
  seconds = math.floor(seconds + 0.5)
  local minutes = math.floor(seconds / 60)
  if minutes < 60 then
    return ("%d:%02d"):format(minutes, seconds % 60)
  end
  return ("%d:%02d:%02d"):format(math.floor(minutes / 60), minutes % 60, seconds % 60)
end

---@param rate number
---@return string
local function abbreviate(rate)
  if rate >= 1e6 then
    return ("%.1fM"):format(rate / 1e6)
  end
  return rate >= 1e3 and ("%.1fk"):format(rate / 1e3) or ("%.1f"):format(rate)
end

---@param place shstore.Place
---@param seconds number
---@return string
function Bar:line(place, seconds)
  local rate = abbreviate((place.samples - self.first.samples) / seconds)
  if not self.batches then
    return ("epoch %d: batch %d, %s samples/s, %s"):format(
      self.epoch,
      place.done,
      rate,
      clock(seconds)
    )
  end
  local filled, left = math.floor(WIDTH * place.done / self.batches), self.batches - place.done
  return ("epoch %d [%s%s] %d/%d, %s samples/s, %s"):format(
    self.epoch,
    ("="):rep(filled),
    (" "):rep(WIDTH - filled),
    place.done,
    self.batches,
    rate,
    left == 0 and "took " .. clock(seconds)
      or clock(seconds * left / (place.done - self.first.done)) .. " left"
  )
end

--- Call it after each batch.
---@param place shstore.Place
function Bar:update(place)
  local now = native.now()
  if now >= self.due or place.done == place.run.plan.batches then
    self.due, self.is_open = now + REDRAW_SECONDS, true
    io.stderr:write("\r" .. self:line(place, math.max(now - self.started, 1e-9)) .. "\27[K")
  end
end

--- Moves to a new line. Repeatable.
function Bar:close()
  if self.is_open then
    self.is_open = false
    io.stderr:write "\n"
  end
end

return progress
