-- Round trips of random graphs. A failure names its seed.
local helpers = require "spec.serializer.helpers"
local shstore = require "shstore"

local random, FUNCTIONS = math.random, helpers.FUNCTIONS

local function pick(list)
  return list[random(#list)]
end

-- stylua: ignore
local LEAVES = {
  function() return random(2) == 1 end,
  function() return random(-40, 40) end,
  function() return (random() - 0.5) * 2 ^ random(-60, 60) end,
  function() return string.char(random(0, 255)):rep(pick { 0, 1, 5, 63, 64, 130 }) end,
}

local REGISTERED = {}
shstore.register("random_spec.registered", REGISTERED)

--- Values that travel by name.
local NAMED = { math.floor, string, shstore, shstore.new, REGISTERED }
local IS_NAMED = {}
for _, value in ipairs(NAMED) do
  IS_NAMED[value] = true
end

local function closures_over(first, second)
  local function set(value)
    first = value
  end
  return set, function()
    return first, second
  end
end

local function random_view(storage)
  local first = random(#storage)
  return storage:slice(first, random(0, #storage - first + 1))
end

--- `is_plain` leaves out what only the full walk can write.
local function random_graph(is_plain)
  local storage = shstore.new("int16", 16, { shared = false })
  for i = 1, #storage do
    storage[i] = random(1000)
  end
  local made = { storage }
  local function keep(value)
    made[#made + 1] = value
    return value
  end
  local function value(depth)
    local choice = depth > 0 and random(10) or 1
    if choice <= 3 then
      return pick(LEAVES)()
    elseif choice == 4 then
      return pick(made)
    elseif choice == 5 then
      return keep(random_view(pick { storage, storage:reinterpret "uint8" }))
    elseif choice == 6 then
      local set, get = closures_over(value(depth - 1), value(depth - 1))
      keep(set)
      return keep(get)
    elseif choice == 7 and not is_plain then
      return pick {
        helpers.int64(random(9) * 2 ^ 58),
        pick(NAMED),
        setmetatable({ value(depth - 1) }, keep {}),
      }
    elseif choice == 7 then
      return pick(NAMED)
    end
    local result = keep {}
    for _ = 1, random(0, 6) do
      result[pick { #result + 1, #result + 1, pick(LEAVES)() }] = value(depth - 1)
    end
    return result
  end
  return { value(5), value(5) }
end

--- Asserts that two graphs have the same values, and the same identities and aliasing inside.
local function assert_isomorphic(original, copy)
  local image, source, views = {}, {}, {}
  local function pair_up(a, b)
    assert(rawequal(image[a] or b, b) and rawequal(source[b] or a, a), "identities differ")
    local is_new = image[a] == nil
    image[a], source[b] = b, a
    return is_new
  end
  local function compare(a, b)
    local kind = type(a)
    assert(kind == type(b), "types differ")
    if IS_NAMED[a] or kind ~= "table" and kind ~= "function" and kind ~= "userdata" then
      assert(a == b, "values differ")
    elseif not pair_up(a, b) then
      return
    elseif kind == "userdata" then
      assert(a:type() == b:type() and a:bytes() == b:bytes(), "storages differ")
      views[a] = b
    elseif kind == "function" then
      for i = 1, debug.getinfo(a, "u").nups do
        pair_up(debug.upvalueid(a, i), debug.upvalueid(b, i))
        compare(select(2, debug.getupvalue(a, i)), select(2, debug.getupvalue(b, i)))
      end
    else
      compare(getmetatable(a), getmetatable(b))
      for key, item in next, a do
        compare(item, rawget(b, key))
      end
      for key in next, b do
        assert(rawget(a, key) ~= nil, "a key was added")
      end
    end
  end
  compare(original, copy)
  for a, b in pairs(views) do
    local fill = random(100)
    a:fill(fill)
    b:fill(fill)
  end
  for a, b in pairs(views) do
    assert(a:bytes() == b:bytes(), "aliasing differs")
  end
end

local function each_seed(count, check)
  for seed = 1, count do
    math.randomseed(seed)
    local ok, problem = pcall(check)
    assert(ok, ("with seed %d: %s"):format(seed, problem))
  end
end

describe("random graphs", function()
  it("come back with the same values, identities and aliasing", function()
    each_seed(1000, function()
      local graph = random_graph(random(2) == 1)
      assert_isomorphic(graph, helpers.send(graph))
    end)
  end)

  it("are not disturbed by finalizers that encode and decode meanwhile", function()
    local finalized, failure = 0, nil
    local function interfere()
      finalized = finalized + 1
      local ok, copy = pcall(helpers.send, { loadstring("return " .. finalized), helpers.int64(1) })
      failure = failure or not (ok and copy[1]() == finalized) and tostring(copy)
    end
    local pause = collectgarbage("setpause", 100)
    local step = collectgarbage("setstepmul", 5000)
    collectgarbage() -- the pause only counts from the end of a cycle
    finally(function()
      collectgarbage("setpause", pause)
      collectgarbage("setstepmul", step)
    end)
    each_seed(150, function()
      local graph = random_graph()
      for _ = 1, 5 do
        getmetatable(newproxy(true)).__gc = interfere
      end
      assert_isomorphic(graph, helpers.send(graph))
    end)
    assert(finalized > 100, finalized)
    assert.is_falsy(failure)
  end)
end)

--- Encodes a value, and says whether the full walk did it. Only that walk allocates in Lua, once
--- the message is a string that exists already.
local function encode_and_tell(value)
  collectgarbage "stop"
  shstore.encode(value, FUNCTIONS)
  shstore.encode(value, FUNCTIONS)
  local before = collectgarbage "count"
  local message = shstore.encode(value, FUNCTIONS)
  local was_full = collectgarbage "count" > before
  collectgarbage "restart"
  return message, was_full
end
jit.off(encode_and_tell)

--- Asserts that both walks write `value` alike, and says whether the quick one got through it.
local function compare_walks(value)
  -- Both last items take nine bytes, and only the full walk can write the second.
  local quick, gave_up = encode_and_tell { { value }, 0.5 }
  local full, was_full = encode_and_tell { { value }, helpers.int64(1) }
  local first, last = full:find("\5\1\0\0\0\0\0\0\0", 1, true)
  assert(was_full and first)
  assert(quick:sub(1, first - 1) == full:sub(1, first - 1), "the values differ")
  assert(quick:sub(last + 1) == full:sub(last + 1), "the storages differ")
  return not gave_up
end

describe("the quick encoder writes the same bytes as the full one", function()
  it("for each kind of name", function()
    for _, value in ipairs(NAMED) do
      assert.is_true(compare_walks(value))
    end
  end)

  it("for closures", function()
    local set, get = closures_over(1, { "text" })
    for _, value in ipairs { set, get, { get, get }, function() end } do
      assert.is_true(compare_walks(value))
    end
  end)

  -- It gives up on two names or prototypes that want one slot of its caches.
  it("for random graphs of values, storages, names and closures", function()
    local quick = 0
    each_seed(300, function()
      quick = quick + (compare_walks(random_graph(true)) and 1 or 0)
    end)
    assert(quick >= 100, quick)
  end)
end)
