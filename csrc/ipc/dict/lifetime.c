/* The life of a dictionary's memory: making it, checking it, moving it to a name and leaving it. */
#include <inttypes.h>

#include "core/base/error.h"
#include "core/message/stored.h"
#include "ipc/dict/access.h"

/* Small, since programs nest dictionaries by the thousand. */
#define FIRST_HEAP_TABLE 2048

static void leave(struct shs_memory *memory) {
  struct shs_table table;
  if (!shs_dict_root_of(memory)->has_holds || !shs_stored_is_last_holder(memory) ||
      shs_dict_enter(memory, 0, &table) < 0)
    return;
  shs_dict_empty(&table, SHS_DICT_DROPPING_HOLDS);
  (void)shs_dict_leave(&table, 0);
}

static void format(struct shs_dict_root *root, uint64_t table_bytes, struct shs_table *from) {
  struct shs_table table = {.root = root};
  shs_lock_init(&root->lock);
  shs_table_place(&table, root + 1, table_bytes);
  shs_table_build(&table, from);
  root->has_holds = from != NULL && from->root->has_holds;
  for (int i = 0; i < 2; i++)
    root->seed[i] = from != NULL ? from->root->seed[i] : shs_os_random();
}

/* A dictionary with the entries of `from`, or with none. */
static int make(const struct shs_placement *placement, uint64_t named_bytes, struct shs_table *from,
                struct shs_storage *dict) {
  uint64_t table_bytes = placement->method == SHS_NAME ? named_bytes : FIRST_HEAP_TABLE;
  size_t bytes = sizeof(struct shs_dict_root) + table_bytes;
  /* Aligned by hand, since untouched zeros take no memory. */
  char *zeros = shs_os_alloc_zeroed(1, bytes + SHS_CACHE_LINE);
  if (zeros == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot make a dictionary of %zu bytes", bytes);
  struct shs_dict_root *image = (void *)(zeros + -(uintptr_t)zeros % SHS_CACHE_LINE);
  format(image, table_bytes, from);
  image->named_bytes = named_bytes;
  int status = from != NULL && from->is_damaged
                   ? -EBADMSG
                   : shs_content_create(SHS_DICT, placement, image, bytes, dict);
  shs_os_free(zeros);
  return status;
}

int shs_dict_create(const struct shs_placement *placement, int64_t bytes,
                    struct shs_storage *dict) {
  if (bytes < 1 || bytes > SHS_DICT_MAX_BYTES)
    return shs_fail(EINVAL, "a dictionary's bytes must be from 1 to %" PRId64, SHS_DICT_MAX_BYTES);
  int64_t whole = (bytes + SHS_CACHE_LINE - 1) / SHS_CACHE_LINE * SHS_CACHE_LINE;
  return make(placement, whole > SHS_DICT_LEAST_TABLE ? (uint64_t)whole : SHS_DICT_LEAST_TABLE,
              NULL, dict);
}

static bool is_table_size(uint64_t bytes) {
  return bytes >= SHS_DICT_LEAST_TABLE && bytes <= SHS_DICT_MAX_BYTES &&
         bytes % SHS_CACHE_LINE == 0;
}

static int accept(struct shs_memory *memory) {
  const struct shs_dict_root *root = shs_dict_root_of(memory);
  if (!is_table_size(memory->bytes - sizeof *root) || !is_table_size(root->named_bytes) ||
      (memory->kind->method == SHS_NAME && root->named_bytes != memory->bytes - sizeof *root))
    return shs_fail(EBADMSG, "the dictionary's header is damaged");
  return 0;
}

static void loosen(struct shs_memory *owner, const void *message, size_t length) {
  (void)owner;
  shs_stored_loosen(message, length);
}

static void keep(struct shs_memory *owner, const void *message, size_t length) {
  shs_stored_keep(owner, 0, message, length);
}

/* Its name is out already, so others may be writing. */
static void keep_all(struct shs_memory *memory) {
  struct shs_table table;
  int status;
  while ((status = shs_dict_enter(memory, SHS_FOREVER, &table)) == -EINTR) {
  }
  if (status == 0) {
    shs_table_each_message(&table, keep);
    (void)shs_dict_leave(&table, 0);
  }
}

/* A child that was forked earlier keeps the old one. That is emptied, since the holds have gone. */
static int make_successor(struct shs_table *table, const struct shs_placement *to,
                          struct shs_storage *successor) {
  while (shs_table_expire_some(table)) {
  }
  uint64_t bytes = table->root->named_bytes;
  if (shs_table_bytes_for(table->header->used_units) > bytes)
    return shs_fail(ENOSPC,
                    "the dictionary cannot move to a name: it needs %" PRIu64
                    " bytes, and would have %" PRIu64 " (the option bytes sets that)",
                    shs_table_bytes_for(table->header->used_units), bytes);
  shs_table_each_message(table, loosen);
  int status = make(to, bytes, table, successor);
  if (status < 0) {
    shs_table_each_message(table, keep);
    return status;
  }
  keep_all(successor->memory);
  shs_dict_empty(table, SHS_DICT_EMPTYING);
  return 0;
}

static int move(struct shs_memory *memory, const struct shs_placement *to,
                struct shs_storage *successor) {
  struct shs_table table;
  int status = shs_dict_enter(memory, 0, &table);
  if (status == -ETIMEDOUT)
    return shs_fail(EBUSY, "the dictionary cannot move while another process is using it");
  if (status == 0)
    status = shs_dict_leave(&table, make_successor(&table, to, successor));
  return status;
}

__attribute__((constructor)) static void define_dictionaries(void) {
  static const struct shs_content_ops ops = {
      .name = "dictionary",
      .header = {"SHSDICT", 1, SHS_OS_ROBUST_FORMAT},
      .min_bytes = sizeof(struct shs_dict_root),
      .accept = accept,
      .move = move,
      .leave = leave,
  };
  shs_content_define(SHS_DICT, &ops);
}
