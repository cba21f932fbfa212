local helpers = require "spec.sharing.helpers"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

--- Fails each call that `work` makes in turn: alone, and then with all later ones. `work` raises
--- if it fails.
---@param turn fun(attempt: fun(work: function): boolean, any)
local function each_failure(turn)
  for _, action in ipairs { "fail", "fail_onward" } do
    probes.each_call({ action = action }, function(probe)
      turn(function(work)
        local ok, result = probe:pcall(work)
        if not ok then
          local problem = tostring(result)
          assert.is_truthy(probe:fired(), problem)
          assert(problem:find "cannot" or problem:find "memory" or problem:find "no space", problem)
        end
        return ok, result
      end)
    end)
  end
end

describe("when a call fails,", function()
  for _, method in ipairs { "heap", "fd" } do
    it("a move to " .. method .. " leaves the values", function()
      helpers.require_method(method)
      each_failure(function(attempt)
        local s = shstore.from("int8", { 1, 2 }, { shared = false })
        local ok = attempt(function()
          s:share(method)
        end)
        assert.same({ ok and method or nil, { 1, 2 } }, { s:sharing(), s:totable() })
      end)
    end)
  end

  it("opening an fd storage can be tried again", function()
    helpers.require_method "fd"
    local source =
      "local s = shstore.from('int8', { 5 }, { shared = 'fd' }) print(s:share()) io.read()"
    local issuer = helpers.start(source)
    local handle = issuer:read_line()
    each_failure(function(attempt)
      attempt(function()
        assert(shstore.open(handle)):release()
      end)
      assert.equal(5, shstore.open(handle)[1])
    end)
    issuer:get()
  end)

  it("a message still holds its fd storage, or was never made", function()
    each_failure(function(attempt)
      local s, message = shstore.from("int8", { 5 }, { shared = "fd" }), nil
      local ok, received = attempt(function()
        message = shstore.encode(s)
        s:release()
        return assert(shstore.decode(message))
      end)
      shstore.trim()
      assert.equal(5, (ok and received or message and shstore.decode(message) or s)[1])
    end)
  end)

  it("opening a file by its handle leaks nothing", function()
    local s = helpers.from("file", "int8", { 5 })
    local handle = s:share()
    s:release()
    each_failure(function(attempt)
      local ok, opened = attempt(function()
        return assert(shstore.open(handle))
      end)
      assert(not ok or opened[1] == 5)
    end)
  end)

  local variants = { plain = {}, keep_fd = { keep_fd = true }, unlink = { unlink = true } }
  for name, options in pairs(variants) do
    options.mode, options.count = "shared", 5000

    it("a " .. name .. " map leaves an old file as it was", function()
      each_failure(function(attempt)
        local path = support.write_file(support.tmpdir() .. "/data", "abc")
        local ok = attempt(function()
          assert(shstore.map("uint8", path, options))
        end)
        assert(ok or support.read_file(path) == "abc")
      end)
    end)

    it("a " .. name .. " map leaves no new file", function()
      each_failure(function(attempt)
        local path = support.tmpdir() .. "/data"
        local ok = attempt(function()
          assert(shstore.map("uint8", path, options))
        end)
        assert(ok or not support.read_file(path))
      end)
    end)
  end

  it("flush says so", function()
    local s = helpers.from("file", "int8", { 5 })
    probes.each_call(function(probe)
      local _, flushed, _, code = probe:pcall(s.flush, s)
      assert.equal(probe:fired() and "EIO" or s, flushed or code)
    end)
  end)
end)

describe("a sender that is killed as it puts a descriptor in escrow", function()
  it("leaves nothing on the heap once its grace is over", function()
    shstore.new("int8", 1):release()
    support
      .fork(function()
        probes.each_step({ prefix = "escrow." }, function(probe)
          local s = shstore.from("int8", { 5 }, { shared = support.is_windows and "name" or "fd" })
          local before = shstore.stats().live_blocks
          probe:run(function()
            shstore.discard(shstore.encode(s))
          end)
          assert.equal(before, shstore.stats().live_blocks)
          assert.equal(5, shstore.decode(shstore.encode(s))[1])
        end)
      end, { env = { SHSTORE_GRACE = 0 } })
      :get()
  end)
end)
