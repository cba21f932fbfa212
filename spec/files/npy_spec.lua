local helpers = require "spec.files.helpers"
local shstore = require "shstore"
local support = require "spec.support"

local assert_fails, dictionary, file_of, npy, pack =
  support.assert_fails, helpers.dictionary, helpers.file_of, helpers.npy, helpers.pack

local SIX = { 1, 2, 3, 4, 5, 6 }
local SIX_SHORTS = pack("int16_t", SIX)
local MATRIX = dictionary("<i2", "(2, 3)")

local function load_bytes(bytes, options)
  return shstore.load(file_of(bytes), options)
end

local function assert_is(name, shape, values, storage, problem)
  assert(storage, problem)
  assert.same({ name, shape, values }, { storage:type(), storage:shape(), storage:totable() })
end

describe("load", function()
  it("reads versions 1 to 3, with any padding", function()
    for version = 1, 3 do
      for _, align in ipairs { 1, 16, 64, 1000, 4096, version > 1 and 100000 or nil } do
        local bytes = npy(MATRIX, SIX_SHORTS, { version = version, align = align })
        assert_is("int16", { 2, 3 }, SIX, load_bytes(bytes))
      end
    end
  end)

  it("reads the headers of Python 2 and of other writers", function()
    for _, header in ipairs {
      "{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 3L), }",
      "{u'descr': u'<i2', u'fortran_order': False, u'shape': (2l, 3l)}",
      '{"descr":"<i2","fortran_order":False,"shape":(2,3,)}',
      '{"shape": [2, 3], "fortran_order": false, "descr": "=i2"}',
      " {\t'fortran_order' : False ,\r\n 'shape' : ( 2 , 3 ) ,\n 'descr' : 'i2' } ",
      "{'descr': '<h', 'fortran_order': False, 'shape': (2, 3)}\0\0\0",
      "{'descr': 'int16', 'fortran_order': False, 'shape': (2, 3)}",
    } do
      assert_is("int16", { 2, 3 }, SIX, load_bytes(npy(header, SIX_SHORTS)))
    end
  end)

  it("reads a scalar as one element, and a tuple of one as a vector", function()
    assert_is("int16", { 1 }, { 1 }, load_bytes(npy(dictionary("<i2", "()"), SIX_SHORTS)))
    local vector = assert(load_bytes(npy(dictionary("|u1", "(768,)"), ("x"):rep(768))))
    assert.same({ 768 }, vector:shape())
  end)

  it("converts big-endian, column-major and boolean data, into any memory", function()
    local both = npy(dictionary(">i2", "(2, 3)", true), "\0\1\0\4\0\2\0\5\0\3\0\6")
    for _, method in ipairs { "heap", support.FD_OR_NAME, "name", false } do
      local storage = assert(load_bytes(both, { shared = method }))
      assert_is("int16", { 2, 3 }, SIX, storage)
      assert.equal(method or nil, storage:sharing())
    end
    assert_is("uint8", { 3 }, { 0, 1, 1 }, load_bytes(npy(dictionary("|b1", "(3,)"), "\0\1\255")))
    assert_is("int8", { 1 }, { -1 }, load_bytes(npy(dictionary("b", "(1,)"), "\255")))
  end)

  it("gives a name the file's type and shape", function()
    local name = support.unique_name()
    local named = assert(load_bytes(npy(MATRIX, SIX_SHORTS), { name = name }))
    assert_is("int16", { 2, 3 }, SIX, shstore.open(name))
    named:release()
  end)

  it("refuses a file that is cut off anywhere", function()
    local bytes = npy(MATRIX, SIX_SHORTS)
    assert_fails("ENODATA", "end of file", load_bytes "")
    for length = 1, #bytes - 1 do
      local path = file_of(bytes:sub(1, length))
      assert_fails("EBADMSG", "truncated", shstore.load(path))
      assert_fails("EBADMSG", "truncated", shstore.load(path, { mode = "shared" }))
      assert.equal(length, #support.read_file(path))
    end
  end)

  it("refuses a damaged header by its cause", function()
    for header, cause in pairs {
      [""] = "a dictionary",
      ["{'descr': '<i2', 'shape': (6,)}"] = "lacks the key 'fortran_order'",
      ["{'descr': '<i2' 'fortran_order': False, 'shape': (6,)}"] = "a comma",
      ["{'descr': '<i2', 'fortran_order': None, 'shape': (6,)}"] = "True or False",
      ["{'descr': '<i2"] = "closing quote",
      ["{'descr' '<i2'}"] = "a colon",
      [MATRIX:gsub("}", "'shape': (6,)}")] = "'shape' twice",
      [MATRIX:gsub("}", "'\27strides': (2, 4)}")] = "unknown key '%.strides'",
      [MATRIX .. "x"] = "only padding",
      [dictionary("<i2", "6")] = "a tuple",
      [dictionary("<i2", "(-1,)")] = "0 or more",
      [dictionary("<i2", "(06,)")] = "0 or more",
      [dictionary("<i2", "(2.0, 3)")] = "a comma in the shape",
      [dictionary("<i2", "(2 3)")] = "a comma in the shape",
      [dictionary("<i2", "(18446744073709551622,)")] = "too large",
      [dictionary("<i2", "(4294967296, 4294967296)")] = "too large",
      [dictionary("<i2", "(1000000, 1000000)")] = "promises 2000000000000 bytes",
    } do
      assert_fails("EBADMSG", cause, load_bytes(npy(header, SIX_SHORTS)))
    end
    assert_fails("EBADMSG", "limit", load_bytes "\147NUMPY\2\0\255\255\255\255")
    assert_fails(
      "EBADMSG",
      "line endings",
      load_bytes((npy(MATRIX, SIX_SHORTS):gsub("\n", "\r\n")))
    )
  end)

  it("refuses by name what no storage can hold", function()
    for header, cause in pairs {
      [dictionary("|O", "(1,)")] = "objects",
      [dictionary("<c8", "(1,)")] = "'<c8'.*complex",
      [dictionary("<f16", "(1,)")] = "long double",
      [dictionary("<i3", "(1,)")] = "'<i3'",
      [dictionary("<l", "(1,)")] = "'<l'",
      [dictionary("bfloat16", "(1,)")] = "'bfloat16'",
      [dictionary("<i2", "(1, 1, 1, 1, 1, 1, 1, 1, 1)")] = "more than 8 dimensions",
    } do
      assert_fails("EOPNOTSUPP", cause, load_bytes(npy(header, ("\0"):rep(16))))
    end
    assert_fails("EPROTONOSUPPORT", "version 4%.0", load_bytes(npy(MATRIX, "", { version = 4 })))
    assert_fails("EOPNOTSUPP", "gzip", load_bytes "\31\139\8\0\0\0\0\0\0")
    assert_fails("EBADMSG", "not a %.npy file", load_bytes "1,2,3\n4,5,6\n")
    assert_fails("EBADMSG", "not a %.npy file", load_bytes "1,2\n")
  end)
end)

describe("load with a mode", function()
  it("maps the file for reading, privately or shared", function()
    local path = file_of(npy(MATRIX, SIX_SHORTS, { align = 16 }) .. "trailing bytes")
    local readable = assert(shstore.load(path, { mode = "read" }))
    assert_is("int16", { 2, 3 }, SIX, readable)
    assert.equal("file", readable:sharing())
    assert.error_matches(function()
      readable[1] = 0
    end, "read%-only")

    shstore.load(path, { mode = "private" })[1] = 10
    local shared = assert(shstore.load(path, { mode = "shared" }))
    shared[2] = 20
    assert(shared:flush())
    assert_is("int16", { 2, 3 }, { 1, 20, 3, 4, 5, 6 }, shstore.load(path))
    assert.equal(20, readable[2])
  end)

  it("gives a storage that another process opens by its handle", function()
    local mapped = assert(load_bytes(npy(MATRIX, SIX_SHORTS), { mode = "read" }))
    local script = "print(unpack(assert(require('shstore').open(...)):row(2):totable()))"
    assert.equal("4\t5\t6\n", support.start(script, { args = { mapped:share() } }):get())
  end)

  it("refuses big-endian, column-major and misaligned data", function()
    local function map(header, options)
      return load_bytes(npy(header, SIX_SHORTS, options), { mode = "read" })
    end
    assert_fails("EOPNOTSUPP", "big%-endian", map(dictionary(">i2", "(6,)")))
    assert_fails("EOPNOTSUPP", "column%-major", map(dictionary("<i2", "(2, 3)", true)))
    assert_fails("EOPNOTSUPP", "align", map(MATRIX, { align = 101 }))
  end)

  it("takes either order, of elements or of bytes, where the two are the same", function()
    local function map(...)
      return load_bytes(npy(dictionary(...), SIX_SHORTS), { mode = "read" })
    end
    local values = { 1, 2, 3, 4, 5, 6 }
    assert_is("int16", { 6 }, values, map("<i2", "(6,)", true))
    assert_is("int16", { 6, 1 }, values, map("<i2", "(6, 1)", true))
    assert_is("int16", { 1, 6, 1 }, values, map("<i2", "(1, 6, 1)", true))
    assert_is("int16", { 2, 0, 3 }, {}, map("<i2", "(2, 0, 3)", true))
    assert_is("uint8", { 2 }, { 1, 0 }, map(">u1", "(2,)"))
    assert_is("uint8", { 2 }, { 1, 0 }, map("|b1", "(2,)"))
  end)

  it("makes no file where there is none", function()
    local directory = support.tmpdir()
    assert_fails("ENOENT", "a.npy", shstore.load(directory .. "/a.npy", { mode = "shared" }))
    assert.same({}, support.list_directory(directory))
  end)

  it("never pairs one file's header with another's data", function()
    support.require_linux "replacing a file that is mapped"
    local path, stop = support.tmpdir() .. "/a.npy", support.event()
    local kinds = { shstore.new("int16", { 3, 5 }):fill(3), shstore.new("float64", 9):fill(9) }
    assert(kinds[1]:save(path))
    local replacer = support.fork(function()
      repeat
        for _, storage in ipairs(kinds) do
          assert(storage:save(path .. ".new"))
          assert(os.rename(path .. ".new", path))
        end
      until stop:is_set()
    end)
    for _ = 1, 3000 do
      local mapped = assert(shstore.load(path, { mode = "read" }))
      assert.equal(mapped:size(1), mapped[#mapped])
      mapped:release()
    end
    stop:set()
    replacer:get()
  end)

  it("raises on misuse", function()
    local path = file_of(npy(MATRIX, SIX_SHORTS))
    for _, case in ipairs {
      { "mode must be", path, { mode = "r" } },
      { "does not go with", path, { mode = "read", shared = "heap" } },
      { "does not go with", path, { mode = "read", name = "x" } },
      { "path must be", 0, { mode = "read" } },
      { "mmap_mode", path, { mmap_mode = "r" } },
    } do
      assert.error_matches(function()
        shstore.load(case[2], case[3])
      end, case[1])
    end
  end)
end)

describe("save", function()
  it("writes version 1, with the data at a multiple of 64 bytes", function()
    local path, storage = support.tmpdir() .. "/a", shstore.from("int16", SIX):reshape { 2, 3 }
    assert(rawequal(storage, storage:save(path)))
    assert.equal(npy(MATRIX, SIX_SHORTS), support.read_file(path))
  end)

  it("keeps the type and shape of an empty storage, read or mapped", function()
    local path = support.tmpdir() .. "/a"
    for _, shape in ipairs { { 0 }, { 0, 4 }, { 2 ^ 40, 0, 1, 1, 1, 1, 1, 999 } } do
      assert(shstore.new("float32", shape):save(path))
      for _, mode in ipairs { false, "read", "private", "shared" } do
        local loaded = assert(shstore.load(path, { mode = mode or nil }))
        assert_is("float32", shape, {}, loaded)
        loaded:release()
      end
    end
  end)

  it("can replace the very file that the storage maps", function()
    support.require_linux "replacing a file that is mapped"
    local path = file_of(npy(MATRIX, SIX_SHORTS))
    local mapped = assert(shstore.load(path, { mode = "read" }))
    assert(mapped:row(2):save(path))
    assert_is("int16", { 3 }, { 4, 5, 6 }, shstore.load(path))
    assert.same(SIX, mapped:totable())
  end)

  it("refuses bfloat16, and says what to convert to", function()
    local path = file_of "kept"
    assert_fails("EOPNOTSUPP", "bfloat16.*float32", shstore.new("bfloat16", 2):save(path))
    assert.equal("kept", support.read_file(path))
  end)
end)
