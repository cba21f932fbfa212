--- Scopes, which release storages at a known moment. csrc/lua/base/scope.c describes the data. The
--- common cases are in Lua, so that they compile: adding a member, and closing with no survivors.
local barrier = require "shstore.luajit.barrier"
local check = require "shstore.check"
local ffi = require "ffi"
local guard = require "shstore.native.guard"
local jit = require "jit"
local native = require "shstore.native.scope"
local running = require "shstore.luajit.running"

local cast, select, type, xpcall = ffi.cast, select, type, xpcall
local note, rethrow = guard.note, guard.rethrow
local coroutine_address, is_in_hook = running.coroutine_address, running.is_in_hook
local release_quickly, tables, threads = native.release_quickly, native.tables, native.threads

local STACK, LENGTH = 0, 0

-- The FFI cannot name an anonymous struct inside itself, so the links are cast when followed.
local scope_type = ffi.typeof [[
  struct { void *outer, *inner; int depth, length, limit; bool interrupts; } *
]]
local stack_type = ffi.typeof("struct { $ innermost; } *", scope_type)

---@class shstore.Members the storages that a scope had, which now belong to none
---@field [integer] any

local scope = {}

--- The running coroutine's table, if it ever opened a scope.
---@type fun(): table?
local current_table = native.table

if coroutine_address then
  function current_table()
    local thread = threads[coroutine_address()]
    return thread and tables[thread]
  end
end

--- The same, and the stack in it.
---@return any, any
local function current_stack()
  local lists = native.in_use and current_table()
  return lists, lists and cast(stack_type, lists[STACK])
end

--- How many scopes the running coroutine has open.
---@return integer
local function current_depth()
  local _, stack = current_stack()
  return stack and stack.innermost.depth or 0
end

---@return boolean
function scope.is_open()
  return current_depth() > 0
end

--- Never compiled: a trace recorded while this rare call ran would stay split in two at it.
---@param object shstore.Storage
local function enlist_natively(object)
  native.adopt(object)
end
jit.off(enlist_natively)

--- Makes a new object a member of the running coroutine's innermost scope, if there is one.
---@param object shstore.Storage
function scope.enlist(object)
  local lists, stack = current_stack()
  local innermost = stack and stack.innermost
  if not innermost or innermost.depth == 0 then
    return
  end
  local list, length = lists[innermost.depth], innermost.length
  if list and length < innermost.limit and not is_in_hook() then
    list[length + 1] = object
    innermost.length = length + 1
  else
    enlist_natively(object)
  end
end

--- Opens a scope. An error can come before the call that closes it, so use this only inside `run`
--- or `gather`, which close any scope that was left open.
---@return integer depth
function scope.open()
  local _, stack = current_stack()
  local inner = stack and cast(scope_type, stack.innermost.inner) or nil --[[@as table]]
  if inner == nil then
    return (native.open())
  end
  stack.innermost = inner
  inner.interrupts = is_in_hook()
  return inner.depth
end

---@param member? shstore.Storage
---@return boolean done false if that takes the native module
local function release_member(member)
  return member == nil or release_quickly(member)
end

--- A loop here would keep the caller's from being compiled, so more members are left to C.
---@param list table
---@param length integer
---@return boolean done
local function release_few(list, length)
  barrier()
  return length <= 3
    and (length < 3 or release_member(list[3]))
    and (length < 2 or release_member(list[2]))
    and release_member(list[1])
end

--- Closes the innermost scope, if it has that depth, and no members or a few that may be released.
---@param depth integer
---@param may_release boolean
---@return boolean done
local function close_quickly(depth, may_release)
  local lists, stack = current_stack()
  local innermost = stack and stack.innermost
  if not innermost or innermost.depth ~= depth then
    return false
  end
  local length = innermost.length
  if length > 0 and not (may_release and release_few(lists[depth], length)) then
    return false
  end
  innermost.length = 0
  stack.innermost = innermost.outer
  return true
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
  local a, b, c = ...
  local none_survive = select("#", ...) <= 3 and is_plain(a) and is_plain(b) and is_plain(c)
  if not close_quickly(depth, none_survive) then
    native.close(depth, ...)
  end
  return select(1, ...) -- a plain return from a vararg function to `xpcall` cannot be compiled
end

--- Closes a scope without releasing its members.
---@param depth integer
---@return shstore.Members?
function scope.take(depth)
  if not close_quickly(depth, false) then
    return (native.take(depth))
  end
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
function scope.adopt_each(members)
  for i = 1, members and members[LENGTH] or 0 do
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

--- Ends a scoped call. From `undisturbed` on, the arguments are the results of its two `xpcall`s.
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
    return conclude(abandon, current_depth() + 1, xpcall(attempt, note, fn, ...))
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
