--- What the specs of topics, descriptors and select share, beside the helpers of channels.
local channels = require "spec.channels.helpers"
local shstore = require "shstore"

local helpers = setmetatable({}, { __index = channels })

--- A topic in one of `helpers.PLACES`.
function helpers.topic(keep, place)
  return shstore.topic { keep = keep, shared = place and place.shared }
end

--- Another object on the same topic or channel.
function helpers.reopen(object)
  return assert(shstore.open(object:share()))
end

--- Publishes a value that alone holds a storage, which has the length of the text.
function helpers.publish(topic, text, place)
  local storage = shstore.from("int32", { #text }, place)
  local ok, number = pcall(topic.publish, topic, { text, storage })
  storage:release()
  return assert(ok and number, number)
end

--- Checks that such a value is whole, and gives that length.
function helpers.length_of(value)
  local text, storage = unpack(value)
  assert(channels.LARGE:sub(1, storage[1]) == text, "the value is torn")
  storage:release()
  return #text
end

--- The lengths of all that a topic keeps, as one string.
function helpers.lengths_in(topic)
  local reader, lengths = helpers.reopen(topic), {}
  for i, value in ipairs(channels.drain(reader)) do
    lengths[i] = helpers.length_of(value)
  end
  reader:release()
  return table.concat(lengths, " ")
end

return helpers
