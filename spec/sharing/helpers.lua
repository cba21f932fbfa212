--- What the specs of sharing and mapping have in common.
local posix = require "spec.support.posix"
local shstore = require "shstore"
local support = require "spec.support"

local helpers = {}

--- Every way in which host memory is shared.
helpers.METHODS = { "heap", "fd", "name", "file" }

--- Makes a spec pending where `method` does not exist, before any child is left waiting for it.
function helpers.require_method(method)
  if method == "fd" then
    support.require_linux '"fd" memory'
  end
end

--- A storage of these values, shared by `method`.
---@param method string
---@param element_type string
---@param values table
function helpers.from(method, element_type, values)
  if method ~= "file" then
    return shstore.from(element_type, values, { shared = method })
  end
  local source = shstore.from(element_type, values, { shared = false })
  local path = support.tmpdir() .. "/data"
  local mapped = assert(shstore.map(element_type, path, { mode = "shared", count = #source }))
  local shaped = mapped:copy(source):reshape(source:shape())
  mapped:release()
  return shaped
end

--- Starts a script in a fresh LuaJIT, where `shstore` is loaded and `...` are the arguments.
---@param source string
---@param options? spec.Conditions
function helpers.start(source, options)
  return support.start(
    'local shstore = require "shstore" io.stdout:setvbuf "line" ' .. source,
    options
  )
end

--- What `open` says of a handle in an unrelated process: the values, or the code and the message.
---@param handle string
function helpers.open_elsewhere(handle)
  local source = [[
    local s, message, code = shstore.open(...)
    io.write(s and table.concat(s:totable(), " ") or code .. ": " .. message)
  ]]
  return helpers.start(source, { args = { handle } }):get()
end

--- Opens descriptors until only `spare` more can be had. For a child with a low limit.
---@param spare integer
---@return integer free how many could be had before
function helpers.leave_descriptors(spare)
  support.collect()
  local taken = {}
  repeat
    local fd = posix.C.open("/dev/null", 0)
    taken[#taken + 1] = fd >= 0 and fd or nil
  until fd < 0
  for i = 1, spare do
    posix.C.close(taken[i] or -1)
  end
  return #taken
end

--- A descriptor that is closed when the spec ends.
---@param path string
---@param access "r"|"w"|"rw"
function helpers.open_descriptor(path, access)
  local fd = posix.check(posix.C.open(path, ({ r = 0, w = 1, rw = 2 })[access]), path)
  support.defer(function()
    posix.C.close(fd)
  end)
  return fd
end

return helpers
