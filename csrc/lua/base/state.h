/* What the binding keeps for each Lua state, and the lower-level functions on objects. */
#ifndef SHS_LUA_STATE_H
#define SHS_LUA_STATE_H

#include "api/object.h"
#include "lua/binding.h"

/* The type that lua_type gives for any cdata. lua.h has no name for it. */
#define SHS_LUA_TCDATA 10

enum shs_lua_slot {
  /* The common start of the source names of the library's Lua modules. */
  SHS_SLOT_SOURCE_PREFIX,
  /* In a worker, its outermost function. Frames below that were inherited from the pool's maker. */
  SHS_SLOT_STACK_FLOOR,
  /* A weak table with one piece of garbage in it: see leave_sentinel in pacing.c. */
  SHS_SLOT_SENTINEL,
  /* A weak table from each wrapped memory to the table that holds its owner: see object.c. */
  SHS_SLOT_OWNERS,
  /* The module of scopes, its tables by coroutine, the main thread's, and its lists' metatable. */
  SHS_SLOT_SCOPE_MODULE,
  SHS_SLOT_SCOPE_TABLES,
  SHS_SLOT_MAIN_SCOPES,
  SHS_SLOT_LIST_METATABLE,
  /* The functions that use raw pointers, and the views that keep memory under one: see access.c. */
  SHS_SLOT_ACCESSORS,
  SHS_SLOT_HELD_BACK,
  /* A function that recognises 64-bit integer cdata, and their two ctypes. */
  SHS_SLOT_UNBOX,
  SHS_SLOT_INT64,
  SHS_SLOT_UINT64,
  /* Metatables: of an object not yet sealed, then by content, then of arrays by type. */
  SHS_SLOT_UNSEALED,
  SHS_SLOT_CONTENTS,
  SHS_SLOT_ARRAYS = SHS_SLOT_CONTENTS + SHS_CONTENT_COUNT,
  SHS_SLOT_END = SHS_SLOT_ARRAYS + SHS_TYPE_COUNT
};

/* A hint from code that knows the order in which rows will be read: `s:row(row)` is to prefetch row
 * `later_row` of the same storage. All zeros is no hint. */
struct shs_read_ahead {
  int64_t row, later_row;
  uintptr_t prefetched; /* so that taking one row repeatedly prefetches once */
};

struct shs_lua_state {
  int slots[SHS_SLOT_END]; /* references into the registry */
  struct shs_pacing pacing;
  struct shs_read_ahead read_ahead;
  bool (*ask_for_room)(lua_State *L, int status);
  const volatile uint8_t *hook_flags;
  bool has_held_back;
  bool has_scopes;        /* whether one was ever opened */
  lua_State *main_thread; /* both NULL until the main thread opens a scope */
  struct shs_scope_stack *main_scopes;
  bool is_closing;
};

/* It lasts until the Lua state's last finalizer has run. */
struct shs_lua_state *shs_lua_state(lua_State *L);

enum shs_lifetime { SHS_LIFETIME_GOING_ON, SHS_LIFETIME_RELEASED, SHS_LIFETIME_SCOPE_ENDED };

/* The payload of an object's userdata. */
struct shs_lua_object {
  struct shstore_storage api;
  struct shs_lua_state *state;
  uint8_t lifetime;
  bool is_kept;      /* scopes leave it alone; only such an object may be refilled once released */
  bool is_snapshot;  /* a copy made for one message, which need not copy it again */
  bool was_refused;  /* see atomics.c */
  bool gave_storage; /* for a topic: its last value was a storage alone */
};

static inline struct shs_lua_state *shs_lua_state_of(const struct shs_storage *payload) {
  return ((const struct shs_lua_object *)payload)->state;
}

/* Pushes a slot's value, which is nil until it is set. */
void shs_lua_push_slot(lua_State *L, int slot);
/* The same, for a caller that has the state. */
static inline void shs_lua_push_slot_of(lua_State *L, const struct shs_lua_state *state, int slot) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, state->slots[slot]);
}
/* Pops a value into a slot. */
void shs_lua_set_slot(lua_State *L, int slot);
/* Pushes a module, loading it if need be. */
void shs_lua_require(lua_State *L, const char *module);
/* Pushes a function of the ffi module. */
void shs_lua_push_ffi_field(lua_State *L, const char *name);

/* Replaces a 64-bit cdata argument with a number, if it fits in one. Reading cdata runs Lua code,
 * and so finalizers. A method therefore calls this before it looks at its object. */
void shs_lua_unbox(lua_State *L, int index);

/* Pushes "file:line: " for the nearest line outside the library's own Lua modules. */
void shs_lua_push_caller(lua_State *L);
/* Whether a chunk's name is that of one of shstore's own modules. */
bool shs_lua_is_library_source(lua_State *L, const char *source);
/* Pushes and returns a short description of a value, for a message. */
const char *shs_lua_describe(lua_State *L, int index);

static inline int shs_lua_absolute(lua_State *L, int index) {
  return index < 0 && index > LUA_REGISTRYINDEX ? lua_gettop(L) + index + 1 : index;
}

/* As shs_lua_test_object, but any deferred zeroing stays deferred. The caller reaches the bytes
 * only through core/storage.h and core/storage/copy.h. */
struct shs_storage *shs_lua_peek_object(lua_State *L, int index);
/* What to add to an error that says that an object has been released. */
const char *shs_lua_release_note(const struct shs_storage *object);
/* Pushes a released object with no metatable. */
struct shs_storage *shs_lua_push_bare(lua_State *L, struct shs_lua_state *state);
/* Makes the object on top a member of the running coroutine's innermost scope, if there is one.
 * It may run finalizers. */
void shs_lua_enlist(lua_State *L, const struct shs_lua_state *state);
/* The metatable of arrays of this type. */
void shs_lua_push_metatable(lua_State *L, enum shs_type type);
/* Pushes a released object that is to become a view of the live storage at `index`. It has the same
 * metatable and owner, and needs no sealing. */
struct shs_storage *shs_lua_push_view(lua_State *L, int index);
/* shs_lua_release_object without Lua's API, so that a trace can call it. It gives false, and does
 * nothing, in the cases that need the API. */
bool shs_lua_release_quickly(struct shs_lua_object *object, enum shs_lifetime lifetime);
/* The unsealed object on top has wrapped memory. This makes every object on that memory keep the
 * value at `owner` alive. */
void shs_lua_set_owner(lua_State *L, int owner);

/* Tells the collector of memory that is new to this process. It may run finalizers. */
void shs_lua_count_memory(lua_State *L, struct shs_memory *memory);

/* shstore.new and the other ways to make a storage; `clone`, `new` and `resize` as methods. */
extern const luaL_Reg shs_lua_constructors[], shs_lua_constructor_methods[];

#endif
