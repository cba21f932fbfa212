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
  support.allow_seconds(300)
  local outcome = support.start({ python, "-c", source, ... }, conditions):wait(290)
  local missing = outcome.stderr:match "No module named '([%w_]+)'"
  if outcome.status == 127 or missing then
    require("spec.support.scope").skip(("SHSTORE_PYTHON has no %s"):format(missing or "Python"))
  end
  assert(outcome.ok, outcome.stderr)
  return outcome.stdout
end

--- A storage as "type shape: values", or a table of them as a table of that.
function helpers.describe(value)
  if type(value) == "table" then
    local described = {}
    for name, storage in pairs(value) do
      described[name] = helpers.describe(storage)
    end
    return described
  end
  local shape, values = table.concat(value:shape(), "x"), table.concat(value:totable(), " ")
  return ("%s %s: %s"):format(value:type(), shape, values)
end

--- What `data.load` gives for a file of these bytes.
function helpers.load(bytes, options)
  return require("shstore.data").load(helpers.file_of(bytes), options)
end

--- Every cut of `bytes`, or every `step`th, must be refused by the file's name.
function helpers.assert_cuts_fail(bytes, step)
  local path = support.tmpdir() .. "/cut"
  for length = #bytes - 1, 0, -(step or 1) do
    support.write_file(path, bytes:sub(1, length))
    local value, message, code = require("shstore.data").load(path)
    assert(value == nil and code == "EBADMSG", ("%d bytes: %s"):format(length, message))
    assert(message:find(path .. ": ", 1, true) == 1, message)
    assert(message:find "truncated" or message:find "cut at its start", message)
  end
end

--- The failure of `data.load` in a process whose heap has no room for a storage.
function helpers.load_without_memory(path)
  local script =
    'local _, message, code = require("shstore.data").load(arg[1]) print(code, message)'
  return support.start(script, { args = { path }, env = { SHSTORE_HEAP_LIMIT = 2 ^ 20 } }):get()
end

helpers.STARTS = { "fork", "spawn", "fresh" }

return helpers
