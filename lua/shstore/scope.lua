--- Scopes, which release storages at a known moment. csrc/lua/scope.c describes the tables. What is
--- done here is done so that it compiles: adding a member, and scopes with no survivors.
local access = require "shstore.native.access"
local bit = require "bit"
local check = require "shstore.check"
local ffi = require "ffi"
local guard = require "shstore.native.guard"
local native = require "shstore.native.scope"

local band, select, type, xpcall = bit.band, select, type, xpcall
local note, rethrow = guard.note, guard.rethrow
local hook_flags, HOOK_ACTIVE = ffi.cast("const uint8_t *", access.hook_flags), access.HOOK_ACTIVE
local release_quickly, stacks, threads = native.release_quickly, native.stacks, native.threads

local DEPTH = 0
local LAST, LIMIT, INTERRUPTS, EMPTY = 0, 1, 2, 2

---@class shstore.Members the storages that a scope had, which now belong to none
---@field [integer] any

local scope = {}

--- The running coroutine's stack of scopes, if it ever opened one.
---@type fun(): table?
local current_stack = native.stack

if native.running then
  local address = ffi.cast("const uint32_t *", native.running)
  function current_stack()
    local thread = threads[address[0] + address[1] * 2 ^ 32]
    return thread and stacks[thread]
  end
end

--- Whether this code runs inside a finalizer or a hook.
---@return boolean
local function is_interrupting()
  return band(hook_flags[0], HOOK_ACTIVE) ~= 0
end

--- Makes a new object a member of the running coroutine's innermost scope, if there is one.
---@param object shstore.Storage
function scope.enlist(object)
  local stack = native.in_use and current_stack()
  if stack and stack[DEPTH] > 0 then
    local list = stack[stack[DEPTH]]
    local last = list[LAST]
    if last < list[LIMIT] and not is_interrupting() then
      list[last + 1] = object
      list[LAST] = last + 1
    else
      native.adopt(object)
    end
  end
end

--- An error can come between this and the call that closes it. So use it only inside `run` or
--- `gather`, which close what was left open.
---@return integer depth
function scope.open()
  local stack = current_stack()
  local depth = stack and stack[DEPTH] + 1
  if stack and stack[depth] then
    stack[DEPTH] = depth
    stack[depth][INTERRUPTS] = is_interrupting()
    return depth --[[@as integer]]
  end
  return (native.open())
end

--- The running coroutine's stack, if its innermost scope has that depth.
---@param depth integer
---@return table?
local function stack_at(depth)
  local stack = current_stack()
  if stack and stack[DEPTH] == depth then
    return stack
  end
end

--- Releases the last member, unless that takes the native module.
---@param list table
---@return boolean
local function release_last(list)
  local last = list[LAST]
  local member = list[last]
  if member == nil or release_quickly(member) then
    list[LAST] = last - 1
    return true
  end
  return false
end

--- A loop here would keep the caller's from being compiled, so more members are left to C.
---@param list table
---@return boolean
local function release_few(list)
  local count = list[LAST] - EMPTY
  return count == 0
    or count <= 3
      and release_last(list)
      and (count < 2 or release_last(list))
      and (count < 3 or release_last(list))
end

---@param value any
---@return boolean
local function is_plain(value)
  return type(value) ~= "table" and type(value) ~= "userdata"
end

--- Closes a scope and any deeper one. Members that are in `...` pass to the enclosing scope, and
--- the rest are released.
---@param depth integer
---@param ... any
---@return any ...
function scope.close(depth, ...)
  local stack, a, b, c = stack_at(depth), ...
  local list = stack and stack[depth]
  local none_survive = select("#", ...) <= 3 and is_plain(a) and is_plain(b) and is_plain(c)
  if stack and (list[LAST] == EMPTY or none_survive and release_few(list)) then
    stack[DEPTH] = depth - 1
  else
    native.close(depth, ...)
  end
  return select(1, ...) -- a plain return from a vararg function to `xpcall` cannot be compiled
end

--- Closes a scope without releasing its members.
---@param depth integer
---@return shstore.Members?
function scope.take(depth)
  local stack = stack_at(depth)
  if not stack or stack[depth][LAST] > EMPTY then
    return (native.take(depth))
  end
  stack[DEPTH] = depth - 1
end

--- Hands them to the running coroutine's innermost scope, if there is one.
---@param members shstore.Members|shstore.Storage|nil
function scope.adopt(members)
  if members then
    native.adopt(members)
  end
end

--- As `adopt`, but they stay in the list too, so either may release them first.
---@param members shstore.Members?
function scope.lend(members)
  for i = EMPTY + 1, members and members[LAST] or EMPTY do
    scope.adopt(members and members[i])
  end
end

--- Releases them as a scope would.
---@param members shstore.Members|shstore.Storage|nil
function scope.release(members)
  if members then
    native.release(members)
  end
end

local open, close, take = scope.open, scope.close, scope.take

--- Takes what two nested `xpcall`s gave.
---@param abandon fun(depth: integer)
---@param depth integer
---@param undisturbed boolean
---@param ok any or the error that disturbed the opening or closing
---@param ... any
---@return any ...
local function conclude(abandon, depth, undisturbed, ok, ...)
  if not undisturbed then
    abandon(depth)
    rethrow(ok)
  elseif not ok then
    rethrow((...))
  end
  return ...
end

--- An error from a hook, or for want of memory, can come at any instruction, also between the
--- `xpcall` of `fn` and the closing. So a second `xpcall` goes round both.
---@param finish fun(depth: integer, ok: boolean, ...): boolean, ... closes the scope
---@param abandon fun(depth: integer) closes it after such an error
---@return fun(fn: function, ...): ...
local function scoped_caller(finish, abandon)
  local function attempt(fn, ...)
    return finish(open(), xpcall(fn, note, ...))
  end
  return function(fn, ...)
    local stack = current_stack()
    return conclude(abandon, stack and stack[DEPTH] + 1 or 1, xpcall(attempt, note, fn, ...))
  end
end

local run = scoped_caller(close, native.close)

--- Calls `fn(...)`, and then releases the storages that it made or was handed, except those in its
--- results or error and those that were kept.
---@param fn function
---@param ... any
---@return any ...
function scope.run(fn, ...)
  if type(fn) ~= "function" and not rawget(debug.getmetatable(fn) or {}, "__call") then
    check.refuse(fn, "fn", "a function")
  end
  return run(fn, ...)
end

--- As `run`, but when `fn` returns, nothing is released: the members come before its results.
---@type fun(fn: function, ...): shstore.Members?, ...
scope.gather = scoped_caller(function(depth, ok, ...)
  if ok then
    return true, take(depth), ...
  end
  return close(depth, false, ...)
end, native.close)

--- Calls `fn(...)`. What it makes belongs to no scope, even if it raises.
---@type fun(fn: function, ...): ...
scope.outside = scoped_caller(function(depth, ...)
  take(depth)
  return ...
end, native.take)

return scope
