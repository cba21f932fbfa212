--- Padded batches of real text, and listing a large folder.
local bench = require "bench.support"
local data = require "shstore.data"
local ffi = require "ffi"
local shstore = require "shstore"
local support = require "spec.support"

local cases = {}

local DICTIONARY = "/usr/share/dictd/gcide.dict.dz"
local IS_QUICK = os.getenv "BENCH_ROUNDS" == "1"
local MAX_TOKENS = 4096
local CLASSES, FILES_EACH = 100, IS_QUICK and 10 or 1000

---@class bench.Corpus
---@field tokens shstore.Storage all paragraphs, end to end
---@field starts shstore.Storage
---@field lengths shstore.Storage

--- The paragraphs of the GNU Collaborative International Dictionary of English, with a number for
--- each word and mark.
---@return bench.Corpus?
local function read_corpus()
  local text = support.run({ "gzip", "-dc", DICTIONARY }).stdout
  local numbers, words, tokens, starts, lengths = {}, 0, {}, {}, {}
  local function add(word)
    if not numbers[word] then
      words = words + 1
      numbers[word] = words
    end
    tokens[#tokens + 1] = numbers[word]
  end
  for paragraph in text:sub(1, IS_QUICK and 2 ^ 19 or -1):gmatch "(%S.-)\n\n" do
    starts[#starts + 1] = #tokens + 1
    for word in paragraph:gsub("%p", " %0 "):gmatch "%S+" do
      add(word)
    end
    lengths[#starts] = #tokens + 1 - starts[#starts]
  end
  return tokens[1]
    and {
      tokens = shstore.from("int32", tokens),
      starts = shstore.from("int64", starts),
      lengths = shstore.from("int64", lengths),
    }
end

---@param corpus bench.Corpus
---@param loader shstore.Loader
local function check_epoch(corpus, loader)
  local seen = 0
  for batch, indices in loader:epoch() do
    assert(#batch.tokens <= MAX_TOKENS or #indices == 1)
    for row = 1, #indices do
      local length = corpus.lengths[indices[row]]
      local expected = corpus.tokens:slice(corpus.starts[indices[row]], length):bytes()
      local padding = ("\0"):rep(4 * (batch.tokens:size(2) - length))
      assert(batch.lengths[row] == length and batch.tokens:row(row):bytes() == expected .. padding)
    end
    seen = seen + #indices
  end
  assert(seen == #corpus.lengths)
end

--- The loader pads what each sample returns.
---@param corpus bench.Corpus
---@return table options
local function by_sample(corpus)
  local tokens, starts, lengths = corpus.tokens, corpus.starts, corpus.lengths
  return {
    fields = { tokens = { "int32", -1, lengths = "lengths" } },
    sample = function(index)
      return { tokens = tokens:slice(starts[index], lengths[index]) }
    end,
  }
end

--- The program pads a whole batch itself, as docs/data-loading.md shows.
---@param corpus bench.Corpus
---@return table options
local function by_batch(corpus)
  local tokens, starts, lengths = corpus.tokens, corpus.starts, corpus.lengths
  local function batch(indices)
    local sizes, longest = shstore.new("int64", #indices):gather(lengths, indices), 0
    for row = 1, #sizes do
      longest = math.max(longest, sizes[row])
    end
    local padded = shstore.new("int32", { #sizes, longest })
    local to, from = padded:data(), tokens:data()
    for row = 1, #sizes do
      ffi.copy(to + (row - 1) * longest, from + starts[indices[row]] - 1, 4 * sizes[row])
    end
    return { tokens = padded, lengths = sizes }
  end
  return { batch = batch }
end

---@param name string
---@param corpus bench.Corpus
---@param options table how a batch is made
---@return bench.Case
local function padded_batches(name, corpus, options)
  local case, loader = { name = name }, nil
  function case.setup()
    options.sampler = data.buckets(corpus.lengths, { max_tokens = MAX_TOKENS })
    -- Forked workers would inherit the tables of `read_corpus`, which its traces keep alive.
    options.workers, options.seed, options.scoped, options.start = 2, 1, true, "fresh"
    loader = shstore.loader(options)
    check_epoch(corpus, loader)
  end
  function case.run(n)
    for _ = 1, n do
      for batch in loader:epoch() do
        assert(batch.tokens)
      end
    end
  end
  function case.teardown()
    loader:close()
  end
  return case
end

--- For a peer: the corpus, and one epoch's batches end to end with their sizes.
---@param corpus bench.Corpus
---@param path string
local function save_corpus(corpus, path)
  local order, sizes = {}, {}
  for i, batch in ipairs(data.buckets(corpus.lengths, { max_tokens = MAX_TOKENS })()) do
    sizes[i] = #batch
    for _, index in ipairs(batch) do
      order[#order + 1] = index - 1
    end
  end
  assert(data.save(path, {
    tokens = corpus.tokens,
    lengths = corpus.lengths,
    order = shstore.from("int64", order),
    sizes = shstore.from("int64", sizes),
  }))
end

--- Calls `run(comparison, directory)` with a directory of its files, if the comparison is wanted.
---@param name string
---@param make fun(directory: string): bench.Comparison?
---@return fun(run: fun(comparison: bench.Comparison, directory: string))
local function with_files(name, make)
  return function(run)
    if not bench.is_wanted(name) then
      return
    end
    local files = require "spec.support.files"
    local directory = files.make_directory "bench"
    local ok, problem = pcall(function()
      local comparison = make(directory)
      if comparison then
        comparison.name, comparison.rounds = name, 7
        run(comparison, directory)
      end
    end)
    files.remove_tree(directory)
    assert(ok, problem)
  end
end

local TOKENS = "Epoch of padded token batches"

cases.tokens = with_files(TOKENS, function(directory)
  local corpus = read_corpus()
  if not corpus then
    return bench.skip(TOKENS, "dict-gcide is not installed")
  end
  save_corpus(corpus, directory .. "/corpus.npz")
  return {
    items = #corpus.lengths,
    cases = {
      padded_batches("by sample", corpus, by_sample(corpus)),
      padded_batches("by batch", corpus, by_batch(corpus)),
    },
  }
end)

cases.folder = with_files("Listing a folder of 100,000 files", function(directory)
  for class = 1, CLASSES do
    local folder = ("%s/n%08d"):format(directory, class)
    support.start({ "mkdir", folder }):get()
    for file = 1, FILES_EACH do
      support.write_file(("%s/n%08d_%d.JPEG"):format(folder, class, file), "")
    end
  end
  local function run(n)
    for _ = 1, n do
      assert(#assert(data.folder(directory)).paths == CLASSES * FILES_EACH)
    end
  end
  return { items = CLASSES * FILES_EACH, cases = { { name = "data.folder", run = run } } }
end)

return cases
