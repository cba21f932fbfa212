local image = require "shstore.image"
local interruptions = require "spec.support.interruptions"
local pictures = require "spec.image.pictures"
local shstore = require "shstore"
local support = require "spec.support"

local NOISE = pictures.noise(40, 30)
local JPEG, PNG = pictures.jpeg(NOISE), pictures.png_of(NOISE)

local function new_transform()
  return image.transform { size = 8, crop = "random", flip = true, mean = 0.5, std = 0.25 }
end

local function new_out()
  return shstore.new("float32", { 3, 8, 8 })
end

describe("a transform that is sent", function()
  for _, start in ipairs { "fork", "spawn", "fresh" } do
    it(("gives the same in a worker started by %q, however old"):format(start), function()
      local pool = shstore.pool { workers = 1, start = start }
      local t = new_transform()
      local function job(out)
        math.randomseed(1)
        return t:decode(JPEG, out):bytes()
      end
      local theirs = pool:call(job, new_out())
      pool:close()
      assert.equal(job(new_out()), theirs)
    end)
  end

  it("makes a loader repeat itself, and costs it only the bad sample", function()
    local t, paths, directory = new_transform(), {}, support.tmpdir()
    for i = 1, 6 do
      paths[i] = support.write_file(directory .. "/" .. i, i == 4 and JPEG:sub(1, -9) or JPEG)
    end
    local function epoch(workers)
      local seen = {}
      local loader = shstore.loader {
        size = #paths,
        batch_size = 6,
        seed = 1,
        workers = workers,
        fields = { image = { "float32", 3, 8, 8 } },
        sample = function(index, out)
          t:load(paths[index], out.image)
        end,
        on_error = function(index, message)
          seen.failure = index .. " " .. message:match "/(%d: [^\n]*)"
        end,
      }
      for batch in loader:epoch() do
        seen.rows, seen.bytes = batch.image:size(1), batch.image:bytes()
      end
      loader:close()
      return seen
    end
    local alone = epoch(0)
    assert.same({ 5, "4 4: the JPEG is cut off" }, { alone.rows, alone.failure })
    assert.same(alone, epoch(2))
  end)
end)

describe("the module", function()
  it("works in several threads at once, each with a Lua state", function()
    local script = ([[
      local image, shstore = require "shstore.image", require "shstore"
      local t, out = image.transform { size = 8 }, shstore.new("uint8", { 3, 8, 8 })
      local files = { io.open(%q):read "*a", io.open(%q):read "*a" }
      local first = { t:decode(files[1], out):bytes(), t:decode(files[2], out):bytes() }
      for turn = 1, 1000 do
        local i = math.random(2)
        assert(t:decode(files[i], out):bytes() == first[i])
        assert(not pcall(t.decode, t, files[i]:sub(1, 900), out))
      end
      io.write "."
    ]]):format(
      support.write_file(support.tmpdir() .. "/a", JPEG),
      support.write_file(support.tmpdir() .. "/b", PNG)
    )
    assert.equal("....", support.start({ support.build .. "/spec/image/threads", script }):get())
  end)

  it("says what to install if it was not built", function()
    local outcome = support.run [[
      require "shstore"
      package.cpath = ""
      require "shstore.image"
    ]]
    assert.matches("shstore.image was not built.*libjpeg%-dev libpng%-dev", outcome.stderr)
  end)
end)

describe("malloc", function()
  local PRELUDE = [[
    local ffi, image, shstore = require "ffi", require "shstore.image", require "shstore"
    ffi.cdef "struct { long calls, live, failing_call; } spec_malloc_watch;"
    jit.off() -- the compiler allocates too
    local watch, paths = ffi.C.spec_malloc_watch, { ... }
    local t = image.transform { size = 24, crop = "random", flip = true, quick = true }
    local out = shstore.new("float16", { 3, 24, 24 })
  ]]

  local function watched(script)
    if support.sanitized then
      pending "the sanitizer has a malloc of its own"
    end
    local large, paths = pictures.noise(150, 100), {}
    for i, file in ipairs {
      pictures.jpeg(large),
      pictures.turned(pictures.jpeg(large, { progressive = 1 }), 6),
      pictures.jpeg(pictures.noise(64, 99, 4), { arithmetic = 1 }),
      pictures.png_of(large, { interlaced = true }),
      PNG,
    } do
      paths[i] = support.write_file(support.tmpdir() .. "/file", file)
    end
    local env = { LD_PRELOAD = support.build .. "/spec/image/malloc_watch.so" }
    return support.start(PRELUDE .. script, { args = paths, env = env }):get()
  end

  it("is not called for each image, and no Lua garbage is made", function()
    local output = watched [[
      local function count(turns)
        collectgarbage "stop"
        local calls, kilobytes = tonumber(watch.calls), collectgarbage "count"
        for turn = 1, turns do
          t:load(paths[turn % #paths + 1], out)
        end
        kilobytes = collectgarbage "count" - kilobytes
        return tonumber(watch.calls) - calls, kilobytes
      end
      assert(count(20) > 0)
      print(count(500))
    ]]
    assert.equal("0\t0\n", output)
  end)

  it("may fail at any call, which raises and leaks nothing", function()
    local output = watched [[
      local function fail_each(call)
        local nth, raised = 0, 0
        repeat
          nth = nth + 1
          watch.failing_call = watch.calls + nth
          local ok, problem = pcall(call)
          local was_reached = watch.calls >= watch.failing_call
          watch.failing_call = 0
          assert(ok or was_reached and problem:find "memory", problem)
          raised = raised + (ok and 0 or 1)
        until not was_reached
        return raised
      end
      local raised = 0
      for _, path in ipairs(paths) do
        local expected = assert(image.load(path)):bytes()
        local function load()
          local pixels = assert(image.load(path))
          assert(pixels:bytes() == expected)
          pixels:release()
        end
        fail_each(load) -- libc keeps something from its first failure
        collectgarbage()
        local live = watch.live
        raised = raised + fail_each(load)
        collectgarbage()
        assert(watch.live == live, tostring(watch.live - live) .. " allocations leaked")
      end
      for _, path in ipairs(paths) do
        fail_each(function()
          t:load(path, out)
        end)
      end
      print(raised > 50)
    ]]
    assert.equal("true\n", output)
  end)
end)

describe("at any moment of a call,", function()
  local function seeded(t, source, out)
    math.randomseed(1)
    return t:decode(source, out)
  end
  local PIXELS, TRANSFORMED
  before_each(function()
    PIXELS, TRANSFORMED =
      image.decode(JPEG):bytes(), seeded(new_transform(), JPEG, new_out()):bytes()
  end)

  it("an error leaks nothing, and the next call works", function()
    local path = support.write_file(support.tmpdir() .. "/a.jpg", JPEG)
    interruptions.each_error(function(strike)
      local ok, pixels = strike(image.decode, shstore.from_buffer("uint8", JPEG))
      assert.equal(PIXELS, (ok and pixels or image.load(path)):bytes())
    end)
    interruptions.each_error(function(strike)
      strike(image.save, path .. ".png", NOISE)
    end)
    local t, out = new_transform(), new_out()
    seeded(t, JPEG, out)
    interruptions.each_error(function(strike)
      strike(t.load, t, path, out)
      assert.equal(TRANSFORMED, seeded(t, JPEG, out):bytes())
    end)
  end)

  -- Private memory goes back to malloc, where the sanitizer sees any later use.
  local function private(storage)
    return storage:clone { shared = false }
  end

  it("a finalizer may release its storages and decode something else", function()
    local t, other = new_transform(), image.transform { size = 8 }
    seeded(t, JPEG, new_out())
    local function meddler(storage)
      return function()
        storage:release()
        other:decode(PNG, new_out())
        private(shstore.new("uint8", #JPEG):fill(255))
      end
    end
    interruptions.each_finalizer(function(strike)
      local source = private(shstore.from_buffer("uint8", JPEG))
      local ok, result = strike(meddler(source), image.decode, source)
      assert(ok and result:bytes() == PIXELS or result:find "released", result)
    end)
    for _, victim in ipairs { "source", "out" } do
      interruptions.each_finalizer(function(strike)
        local given =
          { source = private(shstore.from_buffer("uint8", JPEG)), out = private(new_out()) }
        local view = victim == "source" and given.out
        local ok, problem = strike(meddler(given[victim]), seeded, t, given.source, given.out)
        assert(ok or problem:find "released", problem)
        assert(not (ok and view) or view:bytes() == TRANSFORMED)
      end)
    end
  end)
end)
