local helpers = require "spec.sharing.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails = support.assert_fails

for _, method in ipairs(helpers.METHODS) do
  describe("a handle of " .. method .. " memory", function()
    it("is one line of printable text", function()
      local s = helpers.from(method, "int8", { 1 })
      assert.matches("^shstore:[%w_-]+$", s:share())
      assert.equal(method, s:sharing())
      assert.is_true(s:is_shared())
    end)

    it("opens the same memory in an unrelated process", function()
      local s = helpers.from(method, "float32", { 1, 2, 3 })
      helpers.start("shstore.open(...)[2] = 20", { args = { s:share() } }):get()
      assert.same({ 1, 20, 3 }, s:totable())
    end)

    it("carries the type, the shape, the view and that it is read-only", function()
      local s = helpers.from(method, "int16", { { 1, 2 }, { 3, 4 }, { 5, 6 } })
      local child = helpers.start(
        [[
          local s = shstore.open(...)
          print(s:type(), table.concat(s:shape(), "x"), s[1], s:sharing(), pcall(s.fill, s, 0))
        ]],
        { args = { s:slice(2, 2):readonly():share() } }
      )
      assert.matches("^int16\t2x2\t3\t" .. method .. "\tfalse\t.*read%-only", child:get())
    end)

    it("carries an empty storage", function()
      for shape, values in pairs { ["0"] = {}, ["0x4"] = { { 1, 2, 3, 4 } } } do
        local whole = helpers.from(method, "float64", values)
        local empty = { whole:slice(1, 0) }
        if method ~= "file" then
          empty[2] = shstore.new("float64", empty[1]:shape(), { shared = method })
        end
        for _, s in ipairs(empty) do
          local source = 'local s = shstore.open(...) print(s:type(), table.concat(s:shape(), "x"))'
          local said = helpers.start(source, { args = { s:share() } }):get()
          assert.equal("float64\t" .. shape .. "\n", said)
        end
      end
    end)

    it("adds no mapping or descriptor where the memory is already", function()
      local s = helpers.from(method, "int32", { 1, 2, 3 })
      local child = helpers.start(
        [[
          local support = require "spec.support"
          local first = shstore.open(...)
          local mappings, descriptors = support.count_mappings(), support.count_descriptors()
          local kept = {}
          for i = 1, 50 do
            kept[i] = shstore.open(...)
            assert(kept[i] == first)
          end
          print(support.count_mappings() - mappings, support.count_descriptors() - descriptors)
        ]],
        { args = { s:share() } }
      )
      assert.equal("0\t0\n", child:get())
      assert.is_true(s == shstore.open(s:share()))
    end)

    it("gives memory that outlives its issuer", function()
      local source = "local s = shstore.open(...) print 'open' io.read() print(s[2])"
      local s = helpers.from(method, "int32", { 1, 2, 3 })
      local child = helpers.start(source, { args = { s:share() } })
      child:read_line()
      s:release()
      for _ = 1, 10 do
        helpers.from(method, "int32", { 9, 9, 9 }):release()
      end
      assert.equal("2", child:write("\n"):read_line())
      child:get()
    end)
  end)
end

for _, method in ipairs { "heap", "fd", "name" } do
  describe("a handle of " .. method .. " memory that is gone", function()
    it("is stale, though other memory has taken its place", function()
      local s = helpers.from(method, "int32", { 1, 2, 3 })
      local handle = s:share()
      s:release()
      local successor = helpers.from(method, "int32", { 7, 8, 9 })
      assert_fails("ESTALE", ".", shstore.open(handle))
      assert.matches("^ESTALE", helpers.open_elsewhere(handle))
      successor:release()
    end)
  end)
end

for _, method in ipairs { "heap", "fd" } do
  describe("a handle of " .. method .. " memory whose issuer", function()
    local ISSUE = "local s = shstore.new('int8', 3, { shared = ... }) print(s:share()) io.read()"

    it("was killed is stale, before and after it is reaped", function()
      local issuer = helpers.start(ISSUE, { args = { method } })
      local handle = issuer:read_line()
      support.wait_gone(issuer:kill().pid)
      assert_fails("ESTALE", ".", shstore.open(handle))
      issuer:wait()
      assert_fails("ESTALE", ".", shstore.open(handle))
    end)

    it("lives in another container is refused with advice", function()
      local unshare = { "unshare", "--user", "--map-root-user", "--pid", "--fork" }
      if support.is_root() then
        unshare = { "unshare", "--pid", "--fork" }
      end
      support.require_program "unshare"
      local function contained(source)
        local command = { unpack(unshare) }
        for _, word in ipairs { support.luajit, "-e", source } do
          command[#command + 1] = word
        end
        return support.start(command)
      end
      if not contained("return"):wait().ok then
        return pending "pid namespaces are not permitted"
      end
      local issuer = contained(([[
        local s = require("shstore").new("int8", 3, { shared = %q })
        print(s:share()) io.stdout:flush() io.read()
      ]]):format(method))
      assert_fails("EACCES", "name", shstore.open(issuer:read_line()))
      issuer:get()
    end)
  end)
end

describe("a handle", function()
  local s, handle
  before_each(function()
    s = helpers.from(support.is_windows and "name" or "fd", "uint8", { 1, 2, 3 })
    handle = s:share()
  end)
  after_each(function()
    s:release()
  end)

  it("opens with white space around it", function()
    for _, form in ipairs { "%s\n", "%s\r\n", "  %s  ", "\t%s" } do
      assert.is_true(s == shstore.open(form:format(handle)))
    end
  end)

  it("is refused with any one character changed", function()
    for at = #"shstore:" + 1, #handle do
      for character in ("AZaz09-_=/ \0\255"):gmatch "." do
        local changed = handle:sub(1, at - 1) .. character .. handle:sub(at + 1)
        if changed ~= handle then
          assert_fails("EBADMSG", "damaged", shstore.open(changed))
        end
      end
    end
  end)

  it("is refused when cut short or lengthened", function()
    for length = #"shstore:", #handle - 1 do
      assert_fails("EBADMSG", "damaged", shstore.open(handle:sub(1, length)))
    end
    for _, tail in ipairs { "A", "AAAA", handle, ("A"):rep(2 ^ 20) } do
      assert_fails("EBADMSG", "damaged", shstore.open(handle .. tail))
    end
  end)

  it("is checked against a type", function()
    assert.is_true(s == shstore.open(handle, { type = "Byte" }))
    assert_fails("EINVAL", "float32.*uint8", shstore.open(handle, { type = "float32" }))
  end)

  it("can be opened read-only", function()
    assert.error_matches(function()
      shstore.open(handle, { readonly = true })[1] = 5
    end, "read%-only")
    s[1] = 5
  end)

  it("raises at the caller's line for misuse", function()
    for pattern, arguments in pairs {
      ["handle or name must be a string"] = { 12 },
      ["unknown option"] = { handle, { typ = "uint8" } },
      ["float12"] = { handle, { type = "float12" } },
      ["timeout"] = { handle, { timeout = -1 } },
      ["readonly"] = { handle, { readonly = "yes" } },
    } do
      local _, problem = pcall(function()
        shstore.open(unpack(arguments))
      end)
      assert.matches("handle_spec.lua:%d+: .*" .. pattern, problem)
    end
  end)
end)

describe("a stored handle", function()
  local function fixture(name)
    return assert(support.read_file(support.root .. "/spec/fixtures/handles/" .. name))
  end

  it("of version 1 is still understood", function()
    assert_fails("ESTALE", "/nonexistent/shstore/data", shstore.open(fixture "version-1.txt"))
  end)

  it("of a later version is refused by name", function()
    assert_fails("EPROTONOSUPPORT", "version 2.*version 1", shstore.open(fixture "version-2.txt"))
  end)
end)

describe("a name given to open", function()
  it("is refused if it is too long or has a zero byte", function()
    assert_fails("ENAMETOOLONG", "255", shstore.open(("x"):rep(5000)))
    assert_fails("EINVAL", "zero byte", shstore.open "a\0b")
  end)

  it("is still awaited after a signal that the host handles", function()
    support.require_linux "a signal"
    local name = support.unique_name()
    local child = helpers.start(
      [[
        local ffi = require "ffi"
        ffi.cdef "void *signal(int, void *); int getpid(void);"
        ffi.C.signal(10, ffi.C.getpid)
        print "waiting"
        print(assert(shstore.open(..., { timeout = 60 }))[1])
      ]],
      { args = { name } }
    )
    child:read_line()
    for _ = 1, 3 do
      support.wait_state(child.pid, "S")
      child:kill "USR1"
    end
    local s = shstore.from("int8", { 7 }, { name = name })
    assert.equal("7", child:read_line())
    child:get()
    s:release()
  end)

  it("is awaited only until Ctrl-C", function()
    local source = "print 'waiting' shstore.open(..., { timeout = math.huge })"
    local child = helpers.start(source, { args = { support.unique_name() } })
    child:read_line()
    support.wait_state(child.pid, "S")
    assert.matches("interrupted", child:kill("INT"):wait().stderr)
  end)
end)

describe("a second user", function()
  local NOBODY = 65534

  for _, method in ipairs(helpers.METHODS) do
    it("cannot open " .. method .. " memory", function()
      local handles = support.pipe()
      -- Forked first, so that it inherits nothing of the memory.
      local stranger = support.fork(function()
        return shstore.open(handles:receive())
      end, { uid = NOBODY })
      local owner = helpers.start(
        [[
          local method, path = ...
          local s = method == "file" and shstore.map("int8", path, { mode = "shared", count = 3 })
            or shstore.new("int8", 3, { shared = method })
          print(s:share())
          io.read()
        ]],
        { args = { method, support.tmpdir() .. "/data" } }
      )
      handles:send(owner:read_line())
      assert_fails("EACCES", ".", stranger:get())
      owner:get()
    end)
  end
end)

describe("open", function()
  it("refuses a channel when it was told a storage's type", function()
    local channel = shstore.channel()
    assert_fails("EINVAL", "it is a channel", shstore.open(channel:share(), { type = "uint8" }))
    channel:release()
  end)

  it("refuses a heap of a newer version by name", function()
    support.require_linux "/proc"
    local VERSION_AT, s = 8, shstore.new("uint8", 1)
    local function set_version(version)
      for fd, target in pairs(support.descriptors()) do
        if target:find "shstore%-heap%-" then
          local file = assert(io.open("/proc/self/fd/" .. fd, "r+b"))
          file:seek("set", VERSION_AT)
          file:write(string.char(version))
          file:close()
        end
      end
    end
    support.defer(function()
      set_version(2)
    end)
    set_version(3)
    local answer = helpers.open_elsewhere(s:share())
    assert.matches("^EPROTONOSUPPORT: the heap has format version 3", answer)
    s:release()
  end)
end)
