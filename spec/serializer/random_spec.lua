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
        math.floor,
        setmetatable({ value(depth - 1) }, keep {}),
      }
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
    if kind ~= "table" and kind ~= "function" and kind ~= "userdata" then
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

  it("have the same body by the quick walk and by the full one", function()
    each_seed(300, function()
      local graph = random_graph(true)
      helpers.send(graph)
      -- Both are nine bytes, and only the full walk can write the second.
      local quick = shstore.encode({ graph, 0.5 }, FUNCTIONS)
      local full = shstore.encode({ graph, helpers.int64(1) }, FUNCTIONS)
      local last = assert(full:find("\5\1\0\0\0\0\0\0\0", 1, true))
      assert(#quick == #full and quick:sub(1, last - 1) == full:sub(1, last - 1))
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
