--- Typed arrays shared between processes with no copies.
if not pcall(require, "jit") then
  error("shstore needs LuaJIT 2.1, but this is " .. _VERSION .. ". Run the program with luajit.", 0)
end
if not pcall(require, "shstore.native.guard") then
  require "shstore.locate"()
end

local storage = require "shstore.storage"

local channel = require "shstore.channel"
local cuda = require "shstore.cuda"
local dict = require "shstore.dict"
local files = require "shstore.files"
local loader = require "shstore.loader"
local mapping = require "shstore.mapping"
local names = require "shstore.names"
local pool = require "shstore.pool"
local select = require "shstore.select"
local serializer = require "shstore.serializer"
local sharing = require "shstore.sharing"
local strings = require "shstore.strings"
local sync = require "shstore.sync"
local topic = require "shstore.topic"

-- Every name is spelled out, so that an editor can follow it to its types and its comment. A
-- function that is written in C has them here.
return {
  --- The version of the library, such as "0.2.0".
  ---@type string
  _VERSION = storage.version,

  new = storage.new,
  --- A storage of a table's numbers. Nested tables give its shape.
  ---@type fun(type: shstore.Type, numbers: table, options?: shstore.NewOptions): shstore.Storage
  from = storage.from,
  --- A flat copy of the bytes of a string or a storage.
  ---@type fun(type: shstore.Type, bytes: any, options?: shstore.BufferOptions): shstore.Storage
  from_buffer = storage.from_buffer,
  wrap = storage.wrap,
  struct = storage.struct,
  is_storage = storage.is_storage,
  scope = storage.scope,

  --- Opens what another process has shared, by its handle or its name.
  ---@type fun(name: string, options?: shstore.OpenOptions): shstore.Opened?, string?, string?
  open = sharing.open,
  stats = sharing.stats,
  --- Gives cached free memory back to the system.
  ---@type fun()
  trim = sharing.trim,
  --- Removes a name. Those who have it mapped keep their data.
  ---@type fun(name: string): true?, string?, string?
  unlink = names.unlink,

  --- A flat storage on a file, given by its path or descriptor.
  ---@type fun(type: shstore.Type, file, options?: shstore.MapOptions): shstore.Storage?, string?, string?
  map = mapping.map,
  --- Reads or maps a NumPy `.npy` file.
  ---@type fun(file: shstore.File, options?: shstore.LoadOptions): shstore.Storage?, string?, string?
  load = files.load,
  --- Reads the raw form of Torch7 and PyTorch: a count, and then the elements.
  ---@type fun(type: shstore.Type, file, options?: shstore.NewOptions): shstore.Storage?, string?, string?
  read = files.read,

  --- Torch7's constructor for `uint8`.
  ByteStorage = mapping.constructor "uint8",
  --- Torch7's constructor for `int8`.
  CharStorage = mapping.constructor "int8",
  --- Torch7's constructor for `int16`.
  ShortStorage = mapping.constructor "int16",
  --- Torch7's constructor for `int32`.
  IntStorage = mapping.constructor "int32",
  --- Torch7's constructor for `int64`.
  LongStorage = mapping.constructor "int64",
  --- Torch7's constructor for `float16`.
  HalfStorage = mapping.constructor "float16",
  --- Torch7's constructor for `float32`.
  FloatStorage = mapping.constructor "float32",
  --- Torch7's constructor for `float64`.
  DoubleStorage = mapping.constructor "float64",

  --- A value as a string. Shared storages go by reference, and are held until it is decoded.
  ---@type fun(value: any, options?: shstore.EncodeOptions): string, integer[]?
  encode = serializer.encode,
  --- The value of a message. This uses up the message's hold on its storages.
  ---@type fun(bytes: string, options?: shstore.DecodeOptions): any, string?, string?
  decode = serializer.decode,
  --- Drops the hold of a message that will not be decoded.
  ---@type fun(bytes: string): true?, string?, string?
  discard = serializer.discard,
  register = serializer.register,

  --- A queue of up to `capacity` values (64 by default) between any processes.
  ---@type fun(capacity?: integer, options?: shstore.ObjectOptions): shstore.Channel
  channel = channel.channel,
  --- News for any number of readers in any process. It keeps the last `keep` values.
  ---@type fun(options?: shstore.TopicOptions): shstore.Topic
  topic = topic.topic,
  select = select.select,
  --- A hash table that any processes share. It grows on the heap, and has fixed room by name.
  ---@type fun(options?: shstore.DictOptions): shstore.Dict
  dict = dict.dict,
  --- A lock between processes, which survives the death of its owner.
  ---@type fun(options?: shstore.ObjectOptions): shstore.Mutex
  mutex = sync.mutex,
  --- A condition variable between processes.
  ---@type fun(options?: shstore.ObjectOptions): shstore.Condition
  condition = sync.condition,
  --- An immutable list of strings, from a table or an iterator, with one copy for all processes.
  ---@type fun(list: string[]|function, options?: shstore.ObjectOptions): shstore.Strings
  strings = strings.strings,

  pool = pool.pool,
  worker = pool.worker,
  cancelled = pool.cancelled,
  loader = loader.loader,

  --- Device memory. CUDA is loaded when it is first needed.
  cuda = cuda.cuda,
}
