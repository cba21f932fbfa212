--- Temporary files, and names that no other run uses.
local posix = require "spec.support.posix"
local scope = require "spec.support.scope"
local system = require "spec.support.system"

local files = {}

local serial = 0

-- Under wine, these paths would lead to the host's files.
local function check_exists_here(path)
  local top = path:match "^/proc/" or path:match "^/dev/" or path:match "^/sys/"
  if top then
    system.require_linux(top:sub(1, -2))
  end
  return path
end

function files.list_directory(path)
  return posix.list(check_exists_here(path))
end

---@return string? contents nil if the file cannot be read
function files.read_file(path)
  local file = io.open(check_exists_here(path), "rb")
  if not file then
    return nil
  end
  local contents = file:read "*a"
  file:close()
  return contents
end

---@return string path
function files.write_file(path, contents)
  local file = assert(io.open(check_exists_here(path), "wb"))
  assert(file:write(contents))
  assert(file:close())
  return path
end

--- Removes a file, or a directory with all that is in it. Links are not followed.
function files.remove_tree(path)
  if not posix.remove(path) and not posix.readlink(path) then
    for _, name in ipairs(posix.list(path)) do
      files.remove_tree(path .. "/" .. name)
    end
    posix.remove(path)
  end
end

--- A new private directory, which the caller must remove.
function files.make_directory(stem)
  return posix.mkdtemp(("%s/%s-XXXXXX"):format(os.getenv "TMPDIR" or "/tmp", stem))
end

--- Makes this process the root of a run, with a directory and a prefix for names of its own.
function files.make_run_directory()
  local directory = files.make_directory "spec"
  posix.C.setenv("TMPDIR", directory, 1)
  posix.C.setenv("SPEC_NAME_PREFIX", directory:match "[^/]*$" .. "-", 1)
  posix.C.setenv("SPEC_ROOT_PID", tostring(posix.C.getpid()), 1)
  return directory
end

--- A new directory that is removed when the spec ends.
function files.tmpdir()
  local path = files.make_directory "d"
  scope.defer(function()
    files.remove_tree(path)
  end)
  return path
end

--- What every result of `unique_name` starts with, in all the processes of this run.
function files.name_prefix()
  return os.getenv "SPEC_NAME_PREFIX" or "spec-"
end

--- A name for shared memory, with no leading slash.
function files.unique_name()
  serial = serial + 1
  return ("%s%d-%d"):format(files.name_prefix(), posix.C.getpid(), serial)
end

return files
