local support = require "spec.support"

-- spec/windows/package_spec.lua runs it on unpacked files.
support.require_linux "shstore.data"

describe("the demo", function()
  it("computes the true statistics of Fashion-MNIST, and learns from it", function()
    local output = support.start("examples/demo.lua"):get()
    assert.matches("60000 images, pixel sum 3431114169\n", output, 1, true)
    assert.matches("mean 0.286041, standard deviation 0.353024\n", output, 1, true)
    assert.matches("images per class:" .. (" 6000"):rep(10) .. "\n", output, 1, true)
    assert.matches("\n #%%%%%%###%@-+@%%#+#%#%%%% \n", output, 1, true)
    assert.matches("[1-9]%d* samples a second\n", output)
    assert.matches("waited %d+%.%d+ seconds", output)
    assert.is_true(tonumber(output:match "test accuracy ([%d.]+)%%") > 83)
  end)
end)
