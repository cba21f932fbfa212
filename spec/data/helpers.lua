--- Makes the files of these specs without the library's help.
local support = require "spec.support"

local helpers = { pack = require("spec.files.helpers").pack }

--- Runs a shell script in `directory`, with the other arguments as $1 and so on.
function helpers.shell(directory, script, ...)
  local command = { "sh", "-ec", script, "sh", ... }
  return support.start(command, { cwd = directory, env = { LD_PRELOAD = false } }):get()
end

--- A new directory with these files, each of which holds its own name unless `contents` has it.
function helpers.tree(names, contents)
  local directory = support.tmpdir()
  helpers.shell(directory, 'dirname -z -- "$@" | xargs -0 mkdir -p --', unpack(names))
  for _, name in ipairs(names) do
    support.write_file(directory .. "/" .. name, (contents or {})[name] or name)
  end
  return directory
end

--- The path of a new file.
function helpers.file_of(contents, name)
  return support.write_file(support.tmpdir() .. "/" .. (name or "file"), contents)
end

--- `bytes` with those from `position` on replaced.
function helpers.patch(bytes, position, new)
  return bytes:sub(1, position - 1) .. new .. bytes:sub(position + #new)
end

--- Bytes that do not compress, the same at every call.
function helpers.noise(count)
  local words, state = {}, 1
  for i = 1, math.ceil(count / 2) do
    state = state * 48271 % 2147483647
    words[i] = state % 65536
  end
  return helpers.pack("uint16_t", words):sub(1, count)
end

--- Runs Python in `directory` and gives its output. The spec is pending if a module is missing.
function helpers.python(directory, source, ...)
  local python = os.getenv "SHSTORE_PYTHON" or "/usr/bin/python3"
  local conditions = { cwd = directory, env = { LD_PRELOAD = false, PYTHONUTF8 = 1 } }
  support.allow_seconds(180)
  local outcome = support.run({ python, "-c", source, ... }, conditions)
  local missing = outcome.stderr:match "No module named '([%w_]+)'"
  if outcome.status == 127 or missing then
    require("spec.support.scope").skip(("SHSTORE_PYTHON has no %s"):format(missing or "Python"))
  end
  assert(outcome.ok, outcome.stderr)
  return outcome.stdout
end

helpers.STARTS = { "fork", "spawn" }

return helpers
