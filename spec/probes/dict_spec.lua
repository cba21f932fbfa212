local channels = require "spec.channels.helpers"
local helpers = require "spec.dict.helpers"
local probes = require "spec.support.probes"
local shstore = require "shstore"
local support = require "spec.support"

local BYTES = 4096
local SHORT, LONG = ("s"):rep(40), ("l"):rep(200)

--- Stores a value that alone holds a storage.
local function set_storage(dict, key, number, ttl)
  local storage = shstore.from("int32", { number }, channels.lasting { shared = dict:sharing() })
  local ok, message, code = dict:set(key, { storage }, ttl)
  storage:release()
  return ok, message, code
end

--- The entries, with a storage's number in its place.
local function state_of(dict)
  local state = helpers.contents(dict)
  for key, value in pairs(state) do
    if type(value) == "table" then
      state[key] = "storage " .. value[1][1]
      value[1]:release()
    end
  end
  return state
end

--- A dictionary with each kind of value, free blocks beside some, and one key that has expired.
local function prepare(place)
  local dict = shstore.dict { shared = place, bytes = BYTES }
  local empty = { bytes = support.live_bytes(), names = support.shm_names() }
  assert(set_storage(dict, "storage", 1))
  dict:set("number", 1):set("short", SHORT):set("before", LONG):set("long", LONG):set("after", LONG)
  dict:set("last", true):set("before", nil):set("after", nil)
  assert(set_storage(dict, "expired", 9, helpers.AT_ONCE))
  return dict, empty
end

local BEFORE = { storage = "storage 1", number = 1, short = SHORT, long = LONG, last = true }

--- Once its keys are deleted it must hold nothing, and have all of its room in one piece.
local function assert_gives_all_back(dict, empty)
  for key in pairs(state_of(dict)) do
    assert(dict:set(key, nil))
  end
  assert.equal(empty.bytes, support.live_bytes())
  support.wait_until(function()
    return pcall(assert.same, empty.names, support.shm_names())
  end, "the dead process's names to go")
  assert(dict:set("", ("x"):rep(BYTES - 512 - 2 * 144 - 32)))
end

local function set(key, value, ttl)
  return function(dict)
    return dict:set(key, value, ttl)
  end
end

local GROWN = ("g"):rep(3000)

-- Each has its work, and the entries that this changes; false is a deletion. With `all_steps`, the
-- heap's steps are tried too.
local CHANGES = {
  ["a new key"] = { set("new", SHORT, helpers.LONG), { new = SHORT } },
  ["a value in place"] = { set("long", "now short", helpers.LONG), { long = "now short" } },
  ["a value in a new block"] = { set("long", LONG .. LONG), { long = LONG .. LONG } },
  ["a deletion"] = { set "long", { long = false } },
  ["a count"] = {
    function(dict)
      return dict:incr "number"
    end,
    { number = 2 },
    steps = "lock.",
  },
  ["a storage in the place of another"] = {
    function(dict)
      return set_storage(dict, "storage", 2)
    end,
    { storage = "storage 2" },
    all_steps = true,
  },
  ["a read of a storage"] = {
    function(dict)
      return dict:get "storage"
    end,
    {},
    steps = "lock.",
    all_steps = true,
  },
  ["growth"] = { set("new", GROWN), { new = GROWN }, only = "heap", all_steps = true },
  ["shrinking"] = {
    set "new",
    { new = false },
    only = "heap",
    all_steps = true,
    first = { new = GROWN:rep(8) },
  },
  ["clear"] = {
    function(dict)
      return dict:clear()
    end,
    { storage = false, number = false, short = false, long = false, last = false },
  },
}

local function with_changes(state, changes)
  local changed = {}
  for _, entries in ipairs { state, changes or {} } do
    for key, value in pairs(entries) do
      changed[key] = value or nil
    end
  end
  return changed
end

for place in pairs(helpers.PLACES) do
  for name, change in pairs(CHANGES) do
    local work, before = change[1], with_changes(BEFORE, change.first)
    local steps = change.steps or "dict."
    local after = with_changes(before, change[2])

    local function begin()
      local dict, empty = prepare(place)
      for key, value in pairs(change.first or {}) do
        dict:set(key, value)
      end
      return dict, empty
    end

    local function kill(victim, rescuer)
      local dict, empty = begin()
      victim:run(function()
        assert(work(dict))
      end)
      if rescuer then
        rescuer:run(function()
          assert(dict:get "absent" == nil)
        end)
      end
      local state = state_of(dict)
      if not (victim:fired() and pcall(assert.same, before, state)) then
        assert.same(after, state)
      end
      assert_gives_all_back(dict, empty)
    end

    local describe_here = (change.only or place) == place and describe or function() end
    describe_here(("%s in a dictionary (%s)"):format(name, place), function()
      it("happens whole or not at all when its process is killed", function()
        local prefix = not (change.all_steps and place == "heap") and steps or nil
        support.note("%d steps", probes.each_step({ prefix = prefix }, kill))
      end)

      if place == "heap" then
        it("harms nobody when the next process is killed too", function()
          local options = { prefix = steps, recovery_prefix = "dict.", stride = 7 }
          support.note("%d pairs of steps", probes.each_step_and_recovery(options, kill))
        end)
      end

      if change.all_steps and name ~= "shrinking" then
        it("happens whole or not at all when a call fails", function()
          probes.each_call({ action = "fail_onward" }, function(probe)
            local dict, empty = begin()
            local returned, result = probe:pcall(work, dict)
            assert.same(returned and result and after or before, state_of(dict))
            if type(result) == "table" then
              result[1]:release()
            end
            -- A hold on a name that could not be opened ends only with the dictionary.
            if place == "heap" then
              assert_gives_all_back(dict, empty)
            end
          end)
        end)
      end
    end)
  end
end

describe("a dictionary", function()
  it("is repaired by a later call, if the first cannot reach its table", function()
    probes.each_call({ action = "fail_onward" }, function(probe)
      local dict, empty = prepare "heap"
      local victim = probes.new("kill", 1, "dict.kept")
      support
        .fork(function()
          dict:set("new", GROWN)
        end)
        :get()
      victim:run(function()
        set_storage(dict, "storage", 2)
      end)
      probe:pcall(dict.get, dict, "number")
      assert.same(with_changes(BEFORE, { new = GROWN }), state_of(dict))
      assert_gives_all_back(dict, empty)
    end)
  end)

  it("is made, and moves to a name, whole or not at all when a call fails", function()
    probes.each_call(function(probe)
      local dict = prepare "heap"
      local made, other = probe:pcall(function()
        dict:share "name"
        return shstore.dict()
      end)
      assert.same(BEFORE, state_of(dict))
      assert.is_true(not made or other:incr "n" == 1)
    end)
  end)

  it("lets Ctrl-C end a wait for a stopped process, and goes on when that is killed", function()
    local dict, probe = shstore.dict():set("key", 1), probes.new("stop", 1, "dict.committing")
    local stopped = probe:fork(function()
      dict:set("key", "changed")
    end)
    support.wait_state(stopped.pid, "T")
    local script = [[
      local dict = assert(require("shstore").open(...))
      io.stdout:setvbuf "line"
      print(pcall(function()
        print "waiting"
        return dict:get "key"
      end))
      print(dict:get "key")
    ]]
    local waiter = support.start(script, { args = { dict:share() } })
    assert.equal("waiting", waiter:read_line())
    support.wait_state(waiter.pid, "S")
    waiter:kill "INT"
    assert.matches("^false.*interrupted", waiter:read_line())
    stopped:kill():wait()
    assert.equal("1", waiter:read_line())
    waiter:get()
  end)
end)
