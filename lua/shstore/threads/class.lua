--- Makes a class that is called, as Torch7's are, to run its `new`.
---@param name string
---@return table
return function(name)
  local class = {}
  class.__index = class
  function class:__tostring()
    return ("%s <%p>"):format(name, self)
  end
  return setmetatable(class, {
    __call = function(_, ...)
      return class.new(...)
    end,
  })
end
