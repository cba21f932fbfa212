/* What the serializer keeps in each Lua state: its caches, and the Lua functions that it calls for
 * whatever is rare. lua/shstore/serializer.lua supplies those. */
#ifndef SHS_LUA_CODEC_STATE_H
#define SHS_LUA_CODEC_STATE_H

#include "core/message.h"
#include "lua/base/interrupt.h"
#include "lua/codec.h"
#include "lua/codec/seen.h"
#include "lua/luajit/peek.h"

/* A hook may encode or decode, and so reach other hooks. Nothing else bounds the C stack then. */
#define SHS_MAX_RUNNING_HOOKS 64
/* The stack slots that one level of nesting may use, with a call of a hook on top. */
#define SHS_SLOTS_PER_LEVEL 8
/* lua_checkstack is called once for this many levels, to save time. */
#define SHS_LEVELS_PER_STRIDE 4
#define SHS_STACK_STRIDE ((SHS_LEVELS_PER_STRIDE + 2) * SHS_SLOTS_PER_LEVEL)

#define SHS_CACHED_PROTOTYPES 256
#define SHS_CACHED_NAMES 64

/* Values in the registry. The Lua side documents each under the same name in lower case. */
enum shs_hook {
  SHS_HOOK_DESCRIBE,
  SHS_HOOK_LOAD,
  SHS_HOOK_NEW_CELL,
  SHS_HOOK_SCAN_MODULES,
  SHS_HOOK_NAME_OF,
  SHS_HOOK_FIND_REGISTERED,
  SHS_HOOK_FIND_IN_MODULE,
  SHS_HOOK_MODULES,
  SHS_HOOK_REGISTERED_NAMES,
  SHS_HOOK_PACK,
  SHS_HOOK_FIND_MAKER,
  SHS_HOOK_EXPLAIN,
  SHS_HOOK_ATTACHED_POLICY,
  SHS_HOOK_COUNT
};

/* A prototype as it travels. The Lua side keeps the strings for as long as the prototype lives. */
struct shs_code {
  const void *instructions;
  const char *bytes;
  size_t length;
  /* For each upvalue, "c" if it is known to be constant. */
  const char *upvalue_kinds;
  size_t upvalue_count;
};

/* Code that was decoded lately. */
struct shs_loaded {
  const char *bytes;
  size_t length;
  int upvalue_count;
  bool has_closure;
  /* References in the registry, or 0: `bytes`, what makes closures, and one that can be reused. */
  int string, maker, closure;
};

/* How a value that travels by name was last written. Nearly every job's function has a module among
 * its upvalues, and would otherwise call a hook for it. */
struct shs_known_name {
  const void *address;
  /* It is good while this is the codec's `names_round`. */
  uint64_t round;
  /* For a member, its module and the entry that must still have it; otherwise NULL. */
  const struct peek_table *module;
  uint32_t node;
  peek_value key;
  uint8_t length, bytes[87];
};

/* What was at an address when it was marked. Only a hint, since the address may have been
 * reused. */
enum shs_mark {
  SHS_MARK_REGISTERED = 1,
  SHS_MARK_IN_MODULE = 2,
  /* A metatable that only storages have. It is kept for as long as the state. */
  SHS_MARK_OF_STORAGES = 4,
};

struct shs_codec {
  int hooks[SHS_HOOK_COUNT];
  int running_hooks;
  struct shs_loaded loaded[SHS_CACHED_PROTOTYPES];
  /* Whether objects can be read in place. What follows is used only then. */
  bool peeks;
  /* A value that is not marked has no name, so most never reach a hook. */
  struct shs_seen marks;
  /* package.loaded, and its entries when its modules were last scanned. */
  const struct peek_table *modules;
  struct shs_buffer scanned;
  bool scan_is_complete;
  /* code[i] is valid while prototypes[i], a weak reference to its prototype, is not nil. */
  const struct peek_table *prototypes;
  int prototypes_reference;
  struct shs_code code[SHS_CACHED_PROTOTYPES];
  /* It goes up whenever a name may have changed. */
  uint64_t names_round;
  struct shs_known_name names[SHS_CACHED_NAMES];
};

/* The memory that an encoder works in. It is a userdata. */
struct shs_workspace {
  struct shs_codec *codec;
  bool busy, displaced;
  struct shs_buffer message, attachments, memories;
  struct shs_seen seen;
  struct shs_outgoing outgoing;
};

/* Makes the state's codec from the table of hooks at `index`. */
void shs_codec_install(lua_State *L, int index);
/* Loads the serializer if need be. */
struct shs_codec *shs_codec_of(lua_State *L);

/* Pushes the workspace and marks it busy. If the state's own is busy, because a hook or a
 * finalizer is encoding or an error abandoned it, a new one takes its place. */
struct shs_workspace *shs_workspace_take(lua_State *L);
/* Forgets the last walk, and begins a message. */
static inline void shs_workspace_clear(struct shs_workspace *workspace) {
  shs_message_begin(&workspace->message);
  shs_buffer_clear(&workspace->attachments);
  shs_seen_clear(&workspace->seen);
}
/* Pops the workspace and marks it free. Its contents stay until it is next taken. */
void shs_workspace_return(lua_State *L, struct shs_workspace *workspace);
/* Whether its message has a storage that is not shared, and so is copied. */
bool shs_workspace_has_copies(const struct shs_workspace *workspace);
/* Frees what only a huge message needed. */
void shs_workspace_trim(struct shs_workspace *workspace);

static inline void shs_codec_push(lua_State *L, const struct shs_codec *codec, enum shs_hook hook) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, codec->hooks[hook]);
}

/* Raises if memory is out. */
void shs_codec_mark(lua_State *L, struct shs_codec *codec, const void *address, enum shs_mark mark);

static inline size_t shs_codec_marks(const struct shs_codec *codec, const void *address) {
  return shs_seen_place(&codec->marks, address);
}

bool shs_codec_modules_are_as_scanned(const struct shs_codec *codec);

static inline struct shs_known_name *shs_codec_name_slot(struct shs_codec *codec,
                                                         const void *address) {
  return &codec->names[shs_hash_address(address) % SHS_CACHED_NAMES];
}

static inline int shs_codec_slot(const struct peek_function *function) {
  return (int)(shs_hash_address(function->instructions) % SHS_CACHED_PROTOTYPES);
}

/* The code of a Lua function if it is at hand, or NULL. */
static inline const struct shs_code *shs_codec_known_code(const struct shs_codec *codec,
                                                          const struct peek_function *function) {
  int slot = shs_codec_slot(function);
  bool is_known = codec->code[slot].instructions == function->instructions &&
                  peek_kind(codec->prototypes->array[slot]) != PEEK_NIL;
  return is_known ? &codec->code[slot] : NULL;
}

/* Calls a function that may run the program's hooks. If that raises, this gives false with the
 * error on the stack. An interruption is raised again. */
bool shs_codec_call(lua_State *L, struct shs_codec *codec, int arguments, int results);
/* Brings the names of modules up to date with package.loaded. `thorough` also finds what was added
 * to a module since. */
void shs_codec_scan_modules(lua_State *L, struct shs_codec *codec, bool thorough);
/* Finds the code of the Lua function at `index`, which stays good while that function lives.
 * Returns whether its prototype was never seen before. */
bool shs_codec_find_code(lua_State *L, struct shs_codec *codec, int index, struct shs_code *code);

/* Releases each of a list of memories, and frees the list. */
void shs_codec_release_memories(struct shs_buffer *list);

/* Pushes a userdata of zeros that has a finalizer. */
void *shs_codec_push_zeroed(lua_State *L, size_t bytes, lua_CFunction finalizer);

/* Whether the value at `index` was given to shstore.register. */
bool shs_codec_is_registered(lua_State *L, const struct shs_codec *codec, int index);

/* The text of the error on top of the stack, which need not be a string. */
const char *shs_codec_error_text(lua_State *L);

static inline bool shs_codec_check_stack(lua_State *L, int depth) {
  return depth % SHS_LEVELS_PER_STRIDE != 0 || lua_checkstack(L, SHS_STACK_STRIDE);
}

/* As shs_lua_encode, but leaves the workspace on the stack and busy, so that the message outlasts
 * any finalizer. */
struct shs_workspace *shs_encode_in_workspace(lua_State *L, int first, int count,
                                              const struct shs_encoding *encoding);

#endif
