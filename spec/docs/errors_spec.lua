local support = require "spec.support"

local PAGE = "docs/reference/errors.md"

-- The library's source, with each string that is written in pieces joined onto one line.
local function read_source()
  local texts = { support.read_file "Makefile" }
  local paths =
    support.start({ "find", "csrc", "addons", "lua", "mk", "python/shstore", "-type", "f" }):get()
  for path in paths:gmatch "[^\n]+" do
    local text = support.read_file(path):gsub('\\"', "\0"):gsub('"%s+%u[%w_]*%s+"', "")
    text = text:gsub('"%s*\n%s*%.?%.?%s*"', "")
    texts[#texts + 1] = text:gsub("%z", '"')
  end
  return table.concat(texts, "\n")
end

-- Whether one line has a string in which the message's fixed parts come in order.
local function occurs(message, lines)
  local parts = {}
  for part in message:gsub("…", "\0"):gmatch "%Z+" do
    parts[#parts + 1] = part
  end
  for _, line in ipairs(lines) do
    local at = line:find "[\"']"
    for _, part in ipairs(parts) do
      at = at and select(2, line:find(part, at + 1, true))
    end
    if at then
      return true
    end
  end
  return false
end

describe(PAGE, function()
  it("quotes only messages that the source has", function()
    local lines, quoted, missing = {}, 0, {}
    for line in read_source():gmatch "[^\n]+" do
      lines[#lines + 1] = line:find '"' and line or nil
    end
    for cell in support.read_file(PAGE):gmatch "\n| (`[^|]*)" do
      for message in cell:gmatch "`(.-)`" do
        quoted = quoted + 1
        missing[#missing + 1] = not occurs(message, lines) and message or nil
      end
    end
    assert.same({}, missing)
    assert.is_true(quoted > 100)
    assert.is_false(occurs("the storage … has no such message", lines))
  end)
end)
