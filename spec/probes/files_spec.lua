local helpers = require "spec.files.helpers"
local posix = require "spec.support.posix"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

local function private(values)
  return shstore.from("int16", values, { shared = false })
end

local function new_path(old_contents)
  local directory = support.tmpdir()
  if old_contents then
    support.write_file(directory .. "/a", old_contents)
  end
  return directory .. "/a", directory
end

--- A failure is raised when memory is out, and is otherwise returned with a code.
local function succeeded(ok, result, message, code)
  if not ok then
    assert.matches("memory", result)
  elseif not result then
    assert.matches("^E%u+$", code)
    assert.matches("cannot", message)
  end
  return ok and result
end

describe("saving to a path", function()
  for what, old in pairs { ["a new file"] = false, ["an old file"] = "old" } do
    it("leaves " .. what .. " as it was when killed", function()
      probes.each_step({ prefix = "replacement." }, function(probe)
        local path, directory = new_path(old)
        probe:run(function()
          assert(private({ 1, 2 }):save(path))
        end)
        if probe:fired() then
          assert.equal(old or nil, support.read_file(path))
          assert.same({ old and "a" or nil }, support.list_directory(directory))
        end
      end)
    end)

    for _, action in ipairs { "fail", "fail_onward" } do
      it(("leaves %s whole or as it was, whichever call may %s"):format(what, action), function()
        probes.each_call({ action = action }, function(probe)
          local path, directory = new_path(old)
          local storage = private { 1, 2 }
          local saved = succeeded(probe:pcall(storage.save, storage, path))
          if saved then
            assert.same({ 1, 2 }, shstore.load(path, { shared = false }):totable())
          else
            assert.equal(old or nil, support.read_file(path))
          end
          assert.same({ (old or saved) and "a" or nil }, support.list_directory(directory))
        end)
      end)
    end
  end
end)

describe("loading, whichever call fails,", function()
  local transposed = helpers.npy(helpers.dictionary("|u1", "(2, 2)", true), "\1\3\2\4")
  local plain = helpers.npy(helpers.dictionary("|u1", "(2, 2)"), "\1\2\3\4")

  for what, case in pairs {
    ["a file that it converts"] = { transposed, { shared = support.FD_OR_NAME } },
    ["a file that it maps"] = { plain, { mode = "read" } },
  } do
    it("gives the right values or an error for " .. what, function()
      for _, action in ipairs { "fail", "fail_onward" } do
        probes.each_call({ action = action }, function(probe)
          local ok, storage, message = probe:pcall(shstore.load, helpers.file_of(case[1]), case[2])
          if ok and storage then
            assert.same({ 1, 2, 3, 4 }, storage:totable())
          else
            assert.matches("/array: .*cannot", message or storage)
          end
        end)
      end
    end)
  end

  it("gives an error for a long claim on a pipe", function()
    probes.each_call(function(probe)
      local reader, writer = posix.pipe()
      posix.write(writer, helpers.pack("int64_t", { 2 ^ 26 }) .. "data")
      posix.C.close(writer)
      local ok, result, message = probe:pcall(shstore.read, "uint8", reader)
      posix.C.close(reader)
      assert.matches("descriptor %d+: ", ok and message or result)
    end)
  end)
end)

describe("writing to a Lua file", function()
  it("puts the storage after what was buffered, or gives an error and adds nothing", function()
    local storage = private { 1, 2 }
    local raw = helpers.pack("int64_t", { 2 }) .. helpers.pack("int16_t", { 1, 2 })
    probes.each_call({ prefix = "fflush" }, function(probe)
      local path = new_path()
      local file = assert(io.open(path, "wb"))
      file:write "before"
      local written = succeeded(probe:pcall(storage.write, storage, file))
      file:close()
      assert.equal(probe:fired() == nil, not not written)
      assert.equal("before" .. (written and raw or ""), support.read_file(path))
    end)
  end)
end)
