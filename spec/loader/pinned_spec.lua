local gpu = require "spec.cuda.gpu"
local helpers = require "spec.loader.helpers"
local shstore = require "shstore"
local support = require "spec.support"

describe("a loader with pinned = true", function()
  it(
    "delivers page-locked fields, also from replaced workers, and locks few buffers",
    gpu.case(function()
      local loader = shstore.loader(helpers.options {
        size = 400,
        prefetch = 2,
        max_jobs = 20,
        pinned = true,
        fields = { x = { "uint8", 2 ^ 16 } },
        sample = function(index, out)
          out.x:fill(index % 256)
        end,
      })
      for batch, indices in loader:epoch() do
        assert.is_true(batch.x:is_pinned())
        local device = batch.x:to "cuda"
        assert.equal(indices[4] % 256, device[#device])
        device:release()
        batch.x:release()
      end
      loader:close()
      assert.is_true(gpu.is_real or gpu.calls "cudaHostRegister" <= 8)
    end)
  )

  it(
    "pins the storages among what samples returned",
    gpu.case(function()
      local loader = shstore.loader(helpers.options {
        pinned = true,
        sample = function()
          local result = { x = shstore.new("uint8", 10) }
          result.itself = result
          return result
        end,
      })
      assert.is_true(loader:epoch()()[4].x:is_pinned())
      loader:close()
    end)
  )

  it(
    "copies slices of a mapped data set, and leaves the file unlocked",
    gpu.case(function()
      local path = support.write_file(os.tmpname(), "0123456789")
      local file = assert(shstore.map("uint8", path))
      local function slice(indices)
        return file:slice(indices[1], #indices)
      end
      local function in_field(index)
        return { x = file:slice(index, 1) }
      end
      local whole = shstore.loader(helpers.options { pinned = true, scoped = true, batch = slice })
      local listed = shstore.loader(
        helpers.options { pinned = true, sample = in_field, fields = { x = "value" } }
      )
      local iterator = whole:epoch()
      local batch, value = iterator(), listed:epoch()().x[3]
      assert.same({ "0123", "2" }, { batch:bytes(), value:bytes() })
      assert.same({ true, true, false }, { batch:is_pinned(), value:is_pinned(), file:is_pinned() })
      iterator()
      assert.matches("scope has ended", support.error_of(batch.bytes, batch))
      whole:close()
      listed:close()
      os.remove(path)
    end)
  )

  it("raises where there is no CUDA, and leaves no worker", function()
    support
      .fork(function()
        gpu.refuses(function()
          shstore.loader(helpers.options { pinned = true })
        end, "pinned needs CUDA")
        assert(#support.descendants() == 0)
      end, { env = { SHSTORE_CUDART = "/nonexistent/libcudart.so" } })
      :get()
  end)
end)
