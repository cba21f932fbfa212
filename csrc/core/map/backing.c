#include "core/map/backing.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "os/memory.h"
#include "os/system.h"

/* Below this size, the reservation is just tried, which is quicker than checking for room first. */
#define LARGE_BYTES (UINT64_C(64) << 20)

static const struct shs_kind copy_on_write_kind = {.method = SHS_PRIVATE,
                                                   .destroy = shs_backing_destroy};

static const struct shs_kind *kind_for(const struct shs_extent *extent, const char *path) {
  if (extent->mode == SHS_MAP_PRIVATE)
    return &copy_on_write_kind;
  return path != NULL ? &shs_file_kind : &shs_fd_kind;
}

/* The address stands for the file and the offset, since pages are not mapped twice. */
static struct shs_memory_key key_of(const struct shs_memory *pages, const struct shs_extent *extent,
                                    const char *path) {
  return (struct shs_memory_key){{(uintptr_t)shs_pages_address(pages, extent->offset),
                                  extent->bytes, extent->mode,
                                  path != NULL ? shs_digest(path, strlen(path)) : 0}};
}

/* Takes the reference to `pages`, and on success `file`, if it is set. */
static struct shs_memory *make(struct shs_memory *pages, const struct shs_extent *extent,
                               const char *path, struct shs_os_handle file) {
  size_t path_length = path != NULL ? strlen(path) : 0;
  char *base = shs_pages_address(pages, extent->offset);
  struct shs_backing *backing = shs_os_alloc(sizeof *backing + path_length + 1);
  struct shs_memory *memory =
      backing != NULL ? shs_memory_new(kind_for(extent, path), base, extent->bytes) : NULL;
  if (memory == NULL) {
    shs_os_free(backing);
    shs_memory_release(pages);
    return NULL;
  }
  *backing = (struct shs_backing){.extent = *extent, .pages = pages, .file = file};
  memcpy(backing->path, path != NULL ? path : "", path_length + 1);
  shs_usage.descriptors += shs_os_handle_is_set(file);
  memory->state.pointer = backing;
  memory->flags = (extent->is_anonymous ? 0 : SHS_MEMORY_MAPPING) |
                  (extent->mode == SHS_MAP_READ ? SHS_MEMORY_READONLY : 0);
  struct shs_memory_key key = key_of(pages, extent, path);
  shs_process_lock();
  shs_memory_remember(memory, &key);
  shs_process_unlock();
  return memory;
}

int shs_backing_make(const struct shs_extent *extent, const char *path, struct shs_os_handle file,
                     uint64_t file_bytes, bool keep, struct shs_memory **memory) {
  struct shs_memory *pages = NULL;
  int status = shs_pages_get(extent, file, file_bytes, &pages);
  if (status < 0)
    return status;
  *memory = make(pages, extent, path, keep ? file : SHS_NO_HANDLE);
  return *memory != NULL ? 0 : -ENOMEM;
}

struct shs_memory *shs_backing_find(const struct shs_extent *extent, const char *path) {
  struct shs_memory *pages = shs_pages_find(extent);
  if (pages == NULL)
    return NULL;
  struct shs_memory_key key = key_of(pages, extent, path);
  struct shs_memory *memory = shs_memory_look_up(kind_for(extent, path), &key);
  if (memory == NULL && path != NULL)
    return make(pages, extent, path, SHS_NO_HANDLE);
  shs_memory_release(pages);
  return memory;
}

static void let_go(struct shs_escrow *escrow) {
  struct shs_backing *backing = (struct shs_backing *)escrow;
  if (shs_os_handle_is_set(backing->file)) {
    shs_os_handle_close(&backing->file);
    shs_usage.descriptors--;
  }
  shs_os_free(backing);
}

void shs_backing_destroy(struct shs_memory *memory) {
  struct shs_backing *backing = memory->state.pointer;
  if (backing->remover != 0 && backing->remover == shs_os_pid())
    (void)shs_file_remove_same(backing->path, &backing->extent.file);
  shs_memory_release(backing->pages);
  shs_escrow_close(&backing->escrow, let_go);
}

struct shs_backing *shs_backing_of(const struct shs_memory *memory) {
  return memory->kind->destroy == shs_backing_destroy ? memory->state.pointer : NULL;
}

void shs_backing_give_back_file(const struct shs_memory *memory) {
  struct shs_backing *backing = memory->state.pointer;
  shs_usage.descriptors -= shs_os_handle_is_set(backing->file);
  backing->file = SHS_NO_HANDLE;
}

int shs_backing_fd(const struct shs_memory *memory) {
  const struct shs_backing *backing = shs_backing_of(memory);
  if (backing == NULL || !shs_os_handle_is_set(backing->file))
    return shs_fail(EINVAL, "the storage has no descriptor: make it with shared = \"fd\", call "
                            "share(\"fd\"), or map it with keep_fd");
  int status = shs_os_descriptor_of(backing->file);
  return status >= 0
             ? status
             : shs_fail(EOPNOTSUPP,
                        "descriptors are not available on Windows; use the handle from share()");
}

int shs_backing_flush(const struct shs_memory *memory, size_t offset, size_t bytes) {
  const struct shs_backing *backing = shs_backing_of(memory);
  if (backing == NULL || backing->extent.mode != SHS_MAP_SHARED || bytes == 0)
    return 0;
  int status = shs_os_flush_mapping(memory->base + offset, bytes);
  if (status < 0)
    return shs_fail_system(status, "cannot flush the mapping %s", backing->path);
  return 0;
}

static int refuse_size(struct shs_os_handle file, uint64_t bytes, const char *what) {
  uint64_t room = shs_os_file_room(file);
  if (room == UINT64_MAX)
    return shs_fail(ENOMEM, "out of memory: %s needs %" PRIu64 " bytes, and the limit is %" PRIu64,
                    what, bytes, shs_os_memory_limit());
  return shs_fail(ENOSPC,
                  "no space left for %.800s: it needs %" PRIu64
                  " bytes, and its file system has %" PRIu64 " free",
                  what, bytes, room);
}

int shs_file_reserve(struct shs_os_handle file, const struct shs_extent *extent, uint64_t allocated,
                     const char *what) {
  /* Too large a reservation would fill the disk before it failed, or in memory bring the OOM
   * killer. */
  if (extent->bytes >= allocated + LARGE_BYTES) {
    uint64_t room = shs_os_file_room(file);
    if (extent->bytes - allocated > (room != UINT64_MAX ? room : shs_os_memory_limit()))
      return refuse_size(file, extent->bytes, what);
  }
  int status = shs_os_file_allocate(file, extent->offset, extent->bytes);
  if (status == -ENOSPC)
    return refuse_size(file, extent->bytes, what);
  if (status < 0)
    return shs_fail_system(status, "cannot reserve %" PRIu64 " bytes for %s", extent->bytes, what);
  return 0;
}

/* -ENOENT if the path leads nowhere, and -ESTALE if it leads elsewhere. Sets no message. */
static int look_at(const char *path, const struct shs_file_id *file) {
  struct shs_file_facts facts;
  int status = shs_os_path_examine(path, &facts);
  if (status < 0)
    return status == -ENOTDIR ? -ENOENT : status;
  return facts.regular && shs_file_is_same(&facts.id, file) ? 0 : -ESTALE;
}

static int refuse_path(int status, const char *path) {
  if (status == -ENOENT || status == -ESTALE)
    return shs_fail(ESTALE, "the file %.800s has been %s since it was shared", path,
                    status == -ENOENT ? "removed or moved" : "replaced");
  return shs_fail_system(status, "cannot open %s", path);
}

int shs_file_open_same(const char *path, int flags, const struct shs_file_id *id,
                       struct shs_os_handle *file, struct shs_file_facts *facts) {
  /* The path is untrusted, and opening a device can have effects. */
  int status = look_at(path, id);
  if (status == 0 && (status = shs_os_file_open(path, flags, file)) == 0 &&
      (status = shs_os_file_verify(*file, id, facts)) < 0)
    shs_os_handle_close(file);
  return status < 0 ? refuse_path(status, path) : 0;
}

/* While a file is mapped no other can get its inode, so the path need not be opened to check it. */
int shs_backing_check_path(const struct shs_memory *memory) {
  const struct shs_backing *backing = memory->state.pointer;
  int status = look_at(backing->path, &backing->extent.file);
  return status < 0 ? refuse_path(status, backing->path) : 0;
}

int shs_file_remove_same(const char *path, const struct shs_file_id *file) {
  int status = look_at(path, file);
  if (status == 0)
    status = shs_os_path_remove(path);
  return status == -ENOENT || status == -ESTALE ? 0 : status;
}
