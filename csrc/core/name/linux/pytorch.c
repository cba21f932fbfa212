/* A segment that PyTorch made is held by PyTorch's rules: register with its manager, add one to its
 * count, and unlink it on taking the count to zero. */
#include "core/name/pytorch.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/name/linux/internal.h"
#include "core/name/linux/libshm.h"
#include "core/name/linux/manager.h"
#include "os/linux/shm.h"

_Static_assert(sizeof((struct shs_pytorch_address){0}.manager) == SHS_SOCKET_PATH_ROOM,
               "a path fits");

/* PyTorch uses only the count. Our part of it is tallied beside it, so that a message decoded
 * twice, or a stray decref, cannot take back what a Python process added. */
struct header {
  _Atomic int32_t count;
  _Atomic uint32_t messages, increfs;
  char unused[52];
};

struct import {
  struct shs_pytorch_address address;
  struct shs_libshm *connection;
  uint64_t inode;
  /* Who added to the count. A forked child has the mapping but no share in the count. */
  int32_t counted_by;
};

static const struct shs_kind imported_kind;

static struct import *import_of(const struct shs_memory *memory) {
  return memory->state.pointer;
}

static struct header *header_of(const struct shs_memory *memory) {
  return (struct header *)memory->base - 1;
}

const char *shs_pytorch_name_of(const struct shs_memory *memory) {
  return import_of(memory)->address.name + 1;
}

static int set_name(struct shs_pytorch_address *address, const char *name) {
  if (snprintf(address->name, sizeof address->name, "/%s", name) < (int)sizeof address->name)
    return 0;
  return shs_fail(ENAMETOOLONG, "the name '%s' is too long for PyTorch, whose limit is %zu bytes",
                  name, sizeof address->name - 2);
}

int shs_pytorch_prepare(void) {
  return shs_manager_reach(&(struct shs_manager_address){0});
}

int shs_pytorch_export(const struct shs_memory *memory, struct shs_pytorch_address *address) {
  struct shs_manager_address manager;
  if (memory->kind == &imported_kind) {
    *address = import_of(memory)->address;
    return 0;
  }
  int status = set_name(address, shs_name_segment(memory)->name);
  if (status == 0 && (status = shs_manager_reach(&manager)) == 0)
    memcpy(address->manager, manager.socket, sizeof address->manager);
  return status;
}

static void subtract_one(const struct shs_memory *memory) {
  const char *name = shs_pytorch_name_of(memory);
  struct shs_file_info named;
  if (--header_of(memory)->count == 0 && shs_os_shm_info(name, &named) == 0 &&
      named.inode == import_of(memory)->inode)
    (void)shs_os_shm_unlink(name);
}

static void destroy(struct shs_memory *memory) {
  struct import *import = import_of(memory);
  if (import->counted_by == shs_os_pid())
    subtract_one(memory);
  shs_os_unmap(header_of(memory), sizeof(struct header) + memory->bytes);
  shs_usage.mappings--;
  shs_libshm_free(import->connection, import->address.name);
  shs_os_free(import);
}

/* The count rises before a tally and falls after it, so a death between them only
 * delays removal. */
static int tally(const struct shs_memory *memory, _Atomic uint32_t *counter, int change) {
  if (change > 0)
    header_of(memory)->count++;
  int status = shs_segment_count(counter, change);
  if ((change > 0) == (status < 0))
    subtract_one(memory);
  return status;
}

static int count(struct shs_memory *memory, int change) {
  return tally(memory, &header_of(memory)->increfs, change);
}

static int refer(struct shs_memory *memory, const struct shs_custody *custody,
                 struct shs_writer *reference) {
  const struct import *import = import_of(memory);
  bool holds = custody != NULL && custody->keeper != SHS_KEEPER_NONE;
  shs_put_varint(reference, SHS_MADE_BY_PYTORCH);
  shs_put_varint(reference, holds);
  shs_put_varint(reference, import->inode);
  shs_name_put_text(reference, import->address.manager);
  shs_name_put_text(reference, shs_pytorch_name_of(memory));
  return holds ? tally(memory, &header_of(memory)->messages, 1) : 0;
}

static const struct shs_kind imported_kind = {
    .method = SHS_NAME, .destroy = destroy, .refer = refer, .count = count};

static struct shs_memory *find(uint64_t inode) {
  return shs_memory_look_up(&imported_kind, &(struct shs_memory_key){{inode}});
}

/* A count of zero must not rise again: the last holder is about to unlink the name, and PyTorch
 * raises an error if another process has done so first. */
static int join_holders(struct shs_memory *memory) {
  struct import *import = import_of(memory);
  int status =
      shs_libshm_register(import->address.manager, import->address.name, &import->connection);
  if (status < 0)
    return status;
  for (int32_t count = header_of(memory)->count; count > 0 && count < INT32_MAX;) {
    if (atomic_compare_exchange_weak(&header_of(memory)->count, &count, count + 1)) {
      import->counted_by = shs_os_pid();
      return 0;
    }
  }
  return shs_fail(ENOENT, "the segment '%s' has no holder in PyTorch", import->address.name);
}

static int map(int fd, const struct shs_file_info *info, const struct shs_pytorch_address *address,
               struct shs_memory **memory) {
  void *mapped = NULL;
  /* PyTorch may have left the pages unbacked, and a full file system would then raise SIGBUS. */
  int status = shs_os_file_allocate(shs_handle_of(fd), 0, info->size);
  if (status == 0)
    status = shs_os_map(shs_handle_of(fd), 0, info->size, SHS_MAP_SHARED, &mapped);
  if (status < 0)
    return shs_fail_system(status, "cannot map the segment '%s'", address->name);
  struct import *import = shs_os_alloc(sizeof *import);
  *memory = import == NULL ? NULL
                           : shs_memory_new(&imported_kind, (struct header *)mapped + 1,
                                            info->size - sizeof(struct header));
  if (*memory == NULL) {
    shs_os_free(import);
    shs_os_unmap(mapped, info->size);
    return shs_fail_system(-ENOMEM, "out of memory: cannot keep track of the segment '%s'",
                           address->name);
  }
  *import = (struct import){.address = *address, .inode = info->inode};
  (*memory)->state.pointer = import;
  shs_memory_mark(*memory, SHS_MEMORY_PUBLISHED);
  shs_usage.mappings++;
  return 0;
}

static int attach(int fd, const struct shs_file_info *info,
                  const struct shs_pytorch_address *address, struct shs_memory **memory) {
  struct shs_memory *fresh = NULL;
  int status = map(fd, info, address, &fresh);
  if (status < 0 || (status = join_holders(fresh)) < 0) {
    shs_memory_release(fresh);
    return status;
  }
  *memory = shs_memory_intern(fresh, &(struct shs_memory_key){{info->inode}});
  return 0;
}

/* An `inode` of 0 accepts whatever has the name. */
static int open_theirs(const struct shs_pytorch_address *address, uint64_t inode, uint64_t bytes,
                       struct shs_memory **memory) {
  struct shs_file_info info;
  const char *name = address->name;
  int fd = shs_os_shm_open(name + 1);
  int status = fd < 0 ? fd : shs_os_file_info(fd, &info);
  if (status == 0 && inode != 0 && info.inode != inode)
    status = -ENOENT;
  if (status < 0)
    status = shs_fail_system(status, "cannot open the segment '%s'", name);
  else if (info.uid != shs_os_uid())
    status = shs_fail(EACCES, "the segment '%s' belongs to another user", name);
  /* PyTorch stores no size and no mark. An exact size is the only sign that this is its segment. */
  else if (!info.regular || info.size < sizeof(struct header) ||
           (inode == 0 && info.size - sizeof(struct header) != bytes))
    status = shs_fail(EINVAL,
                      "'%s' has %" PRIu64 " bytes, so it is not a PyTorch segment of %" PRIu64
                      " and its header of 64",
                      name, info.size, bytes);
  else if ((*memory = find(info.inode)) == NULL)
    status = attach(fd, &info, address, memory);
  shs_os_close(fd);
  return status;
}

static int open_ours(struct shs_segment_file *file, uint64_t bytes, struct shs_memory **memory) {
  if (file->header.content == SHS_ARRAY && bytes <= file->header.bytes)
    return shs_name_attach(file, memory);
  shs_segment_close(file);
  return shs_fail(EINVAL, "the name '%s' does not have an array of %" PRIu64 " bytes", file->name,
                  bytes);
}

int shs_pytorch_open(const char *manager, const char *name, uint64_t bytes,
                     struct shs_memory **memory) {
  struct shs_pytorch_address address;
  struct shs_segment_file file;
  int status = shs_name_check(&name);
  if (status < 0 || (status = set_name(&address, name)) < 0)
    return status;
  if (snprintf(address.manager, SHS_SOCKET_PATH_ROOM, "%s", manager) >= SHS_SOCKET_PATH_ROOM)
    return shs_fail(ENAMETOOLONG, "the manager's path is too long for a socket: %s", manager);
  status = shs_segment_open(name, &file);
  if (status == 0)
    return open_ours(&file, bytes, memory);
  return status == -EINVAL ? open_theirs(&address, 0, bytes, memory) : status;
}

int shs_pytorch_resolve(struct shs_reader *reference, bool use_hold, struct shs_memory **memory) {
  struct shs_pytorch_address address;
  char text[sizeof address.name - 1];
  const char *name = text;
  bool holds = shs_get_varint(reference) != 0;
  uint64_t inode = shs_get_varint(reference);
  shs_name_get_text(reference, address.manager, sizeof address.manager);
  shs_name_get_text(reference, text, sizeof text);
  if (reference->failed || inode == 0 || shs_name_check(&name) < 0 || set_name(&address, name) < 0)
    return shs_fail(EBADMSG, "the reference to a PyTorch segment is damaged");
  *memory = find(inode);
  int status = *memory != NULL ? 0 : open_theirs(&address, inode, 0, memory);
  if (status == -ENOENT)
    return shs_fail(ESTALE, "the PyTorch segment '%s' is gone", address.name);
  if (status == 0 && holds && use_hold)
    (void)tally(*memory, &header_of(*memory)->messages, -1);
  return status;
}
