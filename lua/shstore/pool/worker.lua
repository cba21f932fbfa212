--- The Lua side of a worker: its identity, and how it reports an error.
local guard = require "shstore.native.guard"
local native = require "shstore.native.worker"
local scope = require "shstore.scope"

local worker = {}

local LONGEST_TRACEBACK = 24

---@class shstore.Worker
---@field id integer from 1 to the number of workers
---@field restarts integer how many workers had this id before
---@field [any] any whatever the jobs keep

--- The table that `shstore.worker()` gives.
---@type shstore.Worker?
worker.current = nil

--- Gives the running job its whole `job_timeout` again. For jobs that are batches of smaller ones.
---@type fun()
worker.restart_clock = native.restart_clock

---@param frame debuginfo
---@return string
local function describe_frame(frame)
  local place = frame.currentline > 0 and frame.short_src .. ":" .. frame.currentline
    or frame.short_src
  if frame.name then
    return ("%s: in function '%s'"):format(place, frame.name)
  elseif frame.what == "C" then
    return place .. ": in a function"
  end
  return ("%s: in function <%s:%d>"):format(place, frame.short_src, frame.linedefined)
end

--- The traceback ends at the job, since the frames below it in a forked worker are those of the
--- code that made the pool.
---@param level integer
---@return string
local function traceback(level)
  local lines = { "stack traceback:" }
  for depth = level + 1, math.huge do
    local frame = debug.getinfo(depth, "Slnf")
    if frame == nil or frame.func == worker.run_inline or native.is_boundary(frame.func) then
      break
    elseif #lines > LONGEST_TRACEBACK then
      lines[#lines + 1] = "..."
      break
    end
    lines[#lines + 1] = describe_frame(frame)
  end
  lines[2] = lines[2] or "(outside the job's function)"
  return table.concat(lines, "\n\t")
end

---@class (exact) shstore.Caught
---@field value any
---@field traceback string
local Caught = {}

--- The message handler of jobs and of `init`.
---@param value any
---@param skipped? integer frames between this function and the error
---@return shstore.Caught
function worker.on_error(value, skipped)
  return setmetatable({ value = value, traceback = traceback(2 + (skipped or 0)) }, Caught)
end

---@param value any
---@return string
local function describe(value)
  if type(value) == "string" or type(value) == "number" then
    return tostring(value)
  end
  local has_text = type(value) == "table" and rawget(debug.getmetatable(value) or {}, "__tostring")
  local converted, text = guard.try(tostring, value)
  if converted and type(text) == "string" and (has_text or type(value) ~= "table") then
    return has_text and text or "the error value is " .. text
  end
  return "the error value is a table that cannot be sent"
end

--- What the caller is to raise: a table as it is, if it can be sent, and otherwise text.
---@param caught any from `on_error`, or a bare message if that could not run
---@param in_init boolean
---@param sends_tables boolean
---@return any
function worker.account(caught, in_init, sends_tables)
  if getmetatable(caught) ~= Caught then
    caught = { value = caught, traceback = "stack traceback: lost" }
  end
  if sends_tables and type(caught.value) == "table" then
    return caught.value
  end
  return (in_init and "init failed: " or "") .. describe(caught.value) .. "\n" .. caught.traceback
end

--- Runs a job in a pool with no workers. Its traceback ends here.
---@param finish fun(...): table takes the job's results
---@param fn function
---@param ... any
---@return table
function worker.run_inline(finish, fn, ...)
  return (finish(fn(...)))
end

--- The job behind `pool:parallel_for`, in a pool with no workers.
---@param fn function
---@param ... any
function worker.run_for_none(fn, ...)
  fn(...)
end

--- The job behind `pool:broadcast`.
---@param fn function
---@param ... any
---@return any
function worker.run_for_one(fn, ...)
  return (fn(...))
end

--- The job behind `pool:map`.
---@param fn fun(item: any, ...): any
---@param items any[]
---@param count integer
---@param is_scoped boolean whether each item's call is a scope
---@param ... any more arguments for `fn`
---@return any[]
function worker.run_items(fn, items, count, is_scoped, ...)
  -- A loop that uses `...` itself cannot be compiled.
  local results, extras, extra_count = {}, { ... }, select("#", ...)
  for i = 1, count do
    worker.restart_clock()
    if is_scoped then
      local depth = scope.open()
      results[i] = scope.close(depth, (fn(items[i], unpack(extras, 1, extra_count))))
    else
      results[i] = fn(items[i], unpack(extras, 1, extra_count))
    end
  end
  return results
end

return worker
