#include "core/map.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/map/backing.h"
#include "core/name.h"
#include "os/memory.h"
#include "os/system.h"

/* How often to try again when others keep making and removing the file. */
#define OPEN_ATTEMPTS 16

/* The file of one request, and what has been done to it so far. */
struct source {
  const char *path; /* NULL for a descriptor */
  const char *what; /* for messages */
  struct shs_os_handle file;
  struct shs_file_facts facts;
  bool created, grown;
  bool is_kept; /* `file` has become the memory's */
  char text[SHS_MAX_NAME + 32];
};

static const char *contradiction(const struct shs_map_request *request) {
  if (request->offset % shs_types[request->type].size != 0)
    return "'offset' must be a multiple of the element size";
  if (request->exclusive && (request->mode != SHS_MAP_SHARED || request->existing))
    return "'exclusive' makes a new file, so it needs mode = \"shared\", and not create = false";
  if (request->path == NULL && (request->exclusive || request->unlink || request->shm))
    return "'exclusive', 'unlink' and 'shm' need a path, not a descriptor";
  return NULL;
}

int shs_map_check(const struct shs_map_request *request) {
  const char *problem = contradiction(request);
  if (problem != NULL)
    return shs_fail(EINVAL, "%s", problem);
  if (request->shm && shs_os_shm_directory() == NULL)
    return shs_fail(EOPNOTSUPP,
                    "'shm' is not available on Windows; use a storage with a name, or map a path");
  struct shs_layout layout = shs_flat_layout(request->type, request->count);
  int64_t count;
  size_t bytes = 0;
  if (request->count != SHS_MAP_REST && shs_layout_measure(&layout, &count, &bytes) < 0)
    return shs_fail(EINVAL, "bad 'count': %s", shs_error_message());
  if (request->offset > INT64_MAX - bytes)
    return shs_fail(EINVAL, "'offset' is beyond the end of any file");
  return 0;
}

static int name_shm_object(const char *name, struct source *source) {
  int status = shs_name_check(&name);
  if (status < 0)
    return status;
  (void)snprintf(source->text, sizeof source->text, "%s/%s", shs_os_shm_directory(), name);
  source->what = source->path = source->text;
  return 0;
}

/* Opening and creating are separate steps. A single O_CREAT would not tell whether this call made
 * the file, and so whether to remove it after a failure. */
static int open_path(const struct shs_map_request *request, struct source *source) {
  int flags = (request->mode == SHS_MAP_SHARED ? SHS_OPEN_WRITE : 0) |
              (request->shm ? SHS_OPEN_NO_SYMLINK : 0);
  int status = -ENOENT;
  for (int attempt = 0; attempt < OPEN_ATTEMPTS; attempt++) {
    status = request->exclusive ? -ENOENT : shs_os_file_open(source->path, flags, &source->file);
    if (status != -ENOENT || request->mode != SHS_MAP_SHARED || request->existing)
      break;
    status = shs_os_file_open(source->path, flags | SHS_OPEN_NEW, &source->file);
    source->created = status == 0;
    if (status != -EEXIST || request->exclusive)
      break;
    status = -ENOENT;
  }
  return status < 0 ? shs_fail_system(status, "cannot map %s", source->what) : 0;
}

static int open_descriptor(const struct shs_map_request *request, struct source *source) {
  (void)snprintf(source->text, sizeof source->text, "descriptor %d", request->fd);
  source->what = source->text;
  int status = shs_os_handle_duplicate(shs_os_handle_of_descriptor(request->fd), &source->file);
  if (status < 0)
    return shs_fail_system(status, "cannot map %s", source->what);
  bool writing = request->mode == SHS_MAP_SHARED;
  if (shs_os_file_allows(source->file, writing))
    return 0;
  return shs_fail(EACCES, "cannot map %s: it is not open for reading%s", source->what,
                  writing ? " and writing" : "");
}

static int open_source(const struct shs_map_request *request, struct source *source) {
  int status = request->shm ? name_shm_object(request->path, source) : 0;
  if (status < 0)
    return status;
  status = source->path != NULL ? open_path(request, source) : open_descriptor(request, source);
  if (status < 0)
    return status;
  status = shs_os_file_examine(source->file, &source->facts);
  if (status < 0)
    return shs_fail_system(status, "cannot map %s", source->what);
  if (!source->facts.regular)
    return shs_fail(source->facts.directory ? EISDIR : ENODEV,
                    "cannot map %.800s: it is not a regular file", source->what);
  if (request->shm && source->facts.uid != shs_os_uid())
    return shs_fail(EACCES, "cannot map %s: it belongs to another user", source->what);
  source->facts.id.serial = shs_os_file_serial(source->file);
  return 0;
}

static int measure(const struct shs_map_request *request, const struct source *source,
                   struct shs_extent *extent) {
  uint64_t size = source->facts.size, element = shs_types[request->type].size;
  uint64_t rest = size > request->offset ? (size - request->offset) / element : 0;
  uint64_t count = request->count == SHS_MAP_REST ? rest : (uint64_t)request->count;
  *extent = (struct shs_extent){.file = source->facts.id,
                                .offset = request->offset,
                                .bytes = count * element,
                                .mode = request->mode};
  bool may_grow = request->mode == SHS_MAP_SHARED && request->count != SHS_MAP_REST;
  if (may_grow || request->offset + extent->bytes <= size)
    return 0;
  return shs_fail(EINVAL,
                  "cannot map %.800s: it is too short, with %" PRIu64 " bytes where %" PRIu64
                  " are needed",
                  source->what, size, request->offset + extent->bytes);
}

/* Holes are filled too, since writing to one on a full disk would be a bus error. */
static int make_room(struct source *source, const struct shs_extent *extent) {
  const struct shs_file_facts *facts = &source->facts;
  source->grown = extent->offset + extent->bytes > facts->size;
  if (!source->grown && facts->allocated >= facts->size)
    return 0;
  return shs_file_reserve(source->file, extent, facts->allocated, source->what);
}

static int map_source(const struct shs_map_request *request, struct source *source,
                      const struct shs_extent *extent, struct shs_memory **memory) {
  char resolved[SHS_MAX_PATH];
  bool is_private = request->mode == SHS_MAP_PRIVATE;
  bool by_path = source->path != NULL && !request->unlink && source->facts.links > 0;
  int status = by_path ? shs_os_path_resolve(source->path, resolved) : 0;
  if (status == -EXDEV) {
    by_path = false;
    status = 0;
  }
  bool removes = by_path && request->shm && source->created;
  bool keep = request->keep_fd || removes || !(by_path || is_private);
  if (status == 0)
    status = shs_backing_make(extent, by_path ? resolved : NULL, source->file, source->facts.size,
                              keep, memory);
  if (status < 0)
    return shs_fail_system(status, "cannot map %s", source->what);
  source->is_kept = keep;
  if (removes)
    shs_backing_of(*memory)->remover = shs_os_pid();
  return 0;
}

/* `*memory` may be set even after a failure. */
static int map_flat(const struct shs_map_request *request, struct source *source,
                    struct shs_memory **memory, struct shs_storage *storage) {
  struct shs_extent extent;
  int status = measure(request, source, &extent);
  if (status == 0 && request->mode == SHS_MAP_SHARED)
    status = make_room(source, &extent);
  if (status == 0)
    status = map_source(request, source, &extent, memory);
  if (status < 0)
    return status;
  status = request->unlink ? shs_file_remove_same(source->path, &source->facts.id) : 0;
  if (status < 0)
    return shs_fail_system(status, "cannot unlink %s", source->what);
  int64_t count = (int64_t)(extent.bytes / shs_types[request->type].size);
  struct shs_layout layout = shs_flat_layout(request->type, count);
  return shs_storage_on(*memory, 0, &layout, false, storage);
}

static void undo(const struct source *source) {
  if (source->created)
    (void)shs_os_path_remove(source->path);
  else if (source->grown)
    (void)shs_os_file_truncate(source->file, source->facts.size);
}

int shs_map(const struct shs_map_request *request, struct shs_storage *storage) {
  struct source source = {.path = request->path, .what = request->path};
  struct shs_memory *memory = NULL;
  int status = shs_map_check(request);
  if (status == 0)
    status = open_source(request, &source);
  if (status == 0)
    status = map_flat(request, &source, &memory, storage);
  if (status < 0 && source.is_kept)
    shs_backing_give_back_file(memory);
  /* First, since Windows will not cut or remove a file that is mapped. */
  shs_memory_release(memory);
  if (status < 0)
    undo(&source);
  if (status < 0 || !source.is_kept)
    shs_os_handle_close(&source.file);
  return status;
}
