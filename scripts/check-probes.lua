--- Counts what the probe specs did, and fails if the source has a step that none of them killed at.
---
---     luajit scripts/check-probes.lua LOG [SOURCE...]
local times, places = { kill = 0, fail = 0 }, { kill = {}, fail = {} }
for line in io.lines(arg[1]) do
  local action, name = line:match "^(%a+)%S* (.*)$"
  if times[action] then
    times[action], places[action][name] = times[action] + 1, true
  end
end

local function count(set)
  local total = 0
  for _ in pairs(set) do
    total = total + 1
  end
  return total
end

print(("Killed a process %d times, at %d named steps."):format(times.kill, count(places.kill)))
print(("Failed a call %d times, under %d names."):format(times.fail, count(places.fail)))

local missed_a_step = false
for index = 2, #arg do
  local file = assert(io.open(arg[index]))
  local source = file:read "*a"
  file:close()
  for name in source:gmatch 'SHS_STEP%("(.-)"%)' do
    if not places.kill[name] then
      print(("%s: no spec kills a process at the step %s"):format(arg[index], name))
      missed_a_step = true
    end
  end
  for name in source:gmatch 'SHS_FAULT%("(.-)"%)' do
    if not places.fail[name] then
      print(("%s: note that no spec fails the call %s"):format(arg[index], name))
    end
  end
end
os.exit(missed_a_step and 1 or 0)
