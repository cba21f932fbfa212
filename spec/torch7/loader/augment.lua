--- Adds noise of less than a half, so that rounding down gives the picture back.
return function(picture)
  return picture:add(require("torch").uniform(0, 0.5))
end
