/* Puts Torch7's storages on our memories. Nothing of Torch7 is linked: its storage is a plain
 * struct, whose allocator is told when the last tensor has let go.
 *
 * Each function takes a Torch7 storage first, and trusts the Lua side to have checked its class. */
#include <stddef.h>

#include "lua/base/state.h"
#include "os/system.h"

enum torch_flag { REFCOUNTED = 1, RESIZABLE = 2, FREES_DATA = 4, VIEW = 8 };

struct torch_allocator {
  void *(*allocate)(void *context, ptrdiff_t bytes);
  void *(*reallocate)(void *context, void *data, ptrdiff_t bytes);
  void (*release)(void *context, void *data);
};

struct torch_storage {
  char *data;
  ptrdiff_t count;
  int references;
  char flags;
  const struct torch_allocator *allocator;
  void *context;
  struct torch_storage *viewed;
};

/* The context of our allocator. Once the storage has grown, `storage` is released and the data is
 * the plain allocator's. */
struct attachment {
  struct shs_storage storage;
  /* The allocator that it had before, if that needs no context; else NULL, and it cannot grow. */
  const struct torch_allocator *plain;
  /* Where the data was before it moved, and where earlier views still point. */
  uintptr_t former_data;
};

static void release_data(void *context, void *data) {
  struct attachment *attachment = context;
  if (attachment->storage.memory == NULL)
    attachment->plain->release(NULL, data);
  shs_storage_release(&attachment->storage);
  shs_os_free(attachment);
}

/* Others may be using our memory, so a storage that outgrows it leaves for memory of its own.
 * Torch7's allocator raises when it fails, and nothing has changed by then. */
static void *resize_data(void *context, void *data, ptrdiff_t bytes) {
  struct attachment *attachment = context;
  if (attachment->storage.memory == NULL)
    return attachment->plain->reallocate(NULL, data, bytes);
  size_t old_bytes = shs_storage_bytes(&attachment->storage);
  if (bytes >= 0 && (size_t)bytes <= old_bytes)
    return data;
  void *grown = memcpy(attachment->plain->allocate(NULL, bytes), data, old_bytes);
  shs_storage_release(&attachment->storage);
  return grown;
}

/* `allocate` is not needed: Torch7 calls it only for an allocator that has no `reallocate`. */
static const struct torch_allocator our_allocator = {.reallocate = resize_data,
                                                     .release = release_data};

static struct torch_storage *root_of(struct torch_storage *storage) {
  while (storage->flags & VIEW)
    storage = storage->viewed;
  return storage;
}

/* NULL unless it is on our memory. */
static struct attachment *attachment_of(const struct torch_storage *root) {
  struct attachment *attachment = root->allocator == &our_allocator ? root->context : NULL;
  return attachment != NULL && attachment->storage.memory != NULL ? attachment : NULL;
}

static const struct torch_allocator *plain_allocator_of(const struct torch_storage *root) {
  if (root->allocator == &our_allocator)
    return ((const struct attachment *)root->context)->plain;
  return root->context == NULL && root->allocator->reallocate != NULL ? root->allocator : NULL;
}

/* Gives argument 1. If it is a view whose root has moved to our memory, its pointer is
 * corrected. */
static struct torch_storage *check_torch_storage(lua_State *L) {
  luaL_checktype(L, 1, LUA_TUSERDATA);
  struct torch_storage *storage = *(struct torch_storage **)lua_touserdata(L, 1);
  const struct torch_storage *root = root_of(storage);
  const struct attachment *attachment = attachment_of(root);
  if (attachment != NULL && attachment->former_data != 0) {
    uintptr_t offset = (uintptr_t)storage->data - attachment->former_data;
    if (offset < shs_storage_bytes(&attachment->storage))
      storage->data = root->data + offset;
  }
  return storage;
}

static void replace_data(lua_State *L, struct torch_storage *storage,
                         const struct shs_storage *ours) {
  struct attachment *attachment = shs_os_alloc(sizeof *attachment);
  if (attachment == NULL)
    shs_lua_raise(L, "out of memory: cannot make a Torch7 storage");
  shs_storage_view(ours, &attachment->storage);
  attachment->plain = plain_allocator_of(storage);
  attachment->former_data = (uintptr_t)storage->data;
  storage->allocator->release(storage->context, storage->data);
  storage->data = shs_storage_expose(ours);
  storage->count = ours->count;
  storage->flags = REFCOUNTED | FREES_DATA;
  if (attachment->plain != NULL)
    storage->flags |= RESIZABLE;
  storage->allocator = &our_allocator;
  storage->context = attachment;
}

/* attach(new and empty Torch7 storage, storage) */
static int attach(lua_State *L) {
  const struct shs_storage *ours = shs_lua_check_storage(L, 2, "storage");
  if (ours->readonly)
    shs_lua_raise(L, "storage is read-only, which a Torch7 tensor cannot be; clone it");
  if (shs_storage_on_device(ours))
    shs_lua_raise(L, "storage is on a CUDA device; copy it to the host with to(\"cpu\")");
  replace_data(L, check_torch_storage(L), ours);
  return 0;
}

/* find(Torch7 storage, type): a storage on the same bytes, if they are ours. */
static int find(lua_State *L) {
  enum shs_type type = shs_lua_check_type(L, 2, "type");
  /* First, since making it may run a finalizer that resizes the Torch7 storage. */
  struct shs_storage *found = shs_lua_push_object(L);
  struct torch_storage *storage = check_torch_storage(L);
  const struct attachment *attachment = attachment_of(root_of(storage));
  if (attachment == NULL)
    return 0;
  struct shs_memory *memory = attachment->storage.memory;
  struct shs_layout layout = shs_flat_layout(type, storage->count);
  size_t offset = (uintptr_t)storage->data - (uintptr_t)memory->base;
  shs_lua_check(L, shs_storage_on(memory, offset, &layout, false, found));
  shs_lua_seal_object(L);
  return 1;
}

static struct shs_storage *push_copy(lua_State *L, const struct torch_storage *storage) {
  static const struct shs_placement heap = {.method = SHS_HEAP, .device = SHS_HOST};
  struct shs_layout layout = shs_flat_layout(shs_lua_check_type(L, 2, "type"), storage->count);
  shs_lua_check(L, shs_lua_push_new(L, &heap, &layout));
  struct shs_storage *copy = lua_touserdata(L, -1);
  if (copy->count != storage->count)
    shs_lua_raise(L, "a finalizer resized the Torch7 storage while it was being copied");
  if (copy->count > 0)
    memcpy(shs_storage_data(copy), storage->data, shs_storage_bytes(copy));
  return copy;
}

/* copy(Torch7 storage, type, is_snapshot): a copy on the heap. */
static int copy(lua_State *L) {
  bool is_snapshot = lua_toboolean(L, 3);
  ((struct shs_lua_object *)push_copy(L, check_torch_storage(L)))->is_snapshot = is_snapshot;
  return 1;
}

/* move(Torch7 storage, type): moves it, or what it is a view of, to the heap. If it cannot, it
 * returns the reason, as words for an error. */
static int move(lua_State *L) {
  struct torch_storage *root = root_of(check_torch_storage(L));
  if ((root->flags & FREES_DATA) == 0) {
    lua_pushliteral(L, "borrows foreign memory");
  } else if ((root->flags & RESIZABLE) == 0) {
    lua_pushliteral(L, "is mapped from a file");
  } else {
    replace_data(L, root, push_copy(L, root));
    return 0;
  }
  return 1;
}

SHS_LUA_MODULE(torch) {
  static const luaL_Reg functions[] = {
      {"attach", attach}, {"find", find}, {"copy", copy}, {"move", move}, {NULL, NULL}};
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
