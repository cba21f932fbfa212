/* The "fd" and "file" kinds: how another process reaches a range of a file. */
#include <inttypes.h>

#include "core/base/error.h"
#include "core/map/backing.h"
#include "core/map/route.h"
#include "core/memory/kinds.h"
#include "os/memory.h"

#define LABEL "shstore"

static int map_anonymous(struct shs_os_handle file, size_t bytes, struct shs_memory **memory) {
  struct shs_extent extent = {.bytes = bytes, .mode = SHS_MAP_SHARED, .is_anonymous = true};
  struct shs_file_facts facts;
  int status = shs_file_reserve(file, &extent, 0, "an \"fd\" storage");
  if (status < 0)
    return status;
  status = shs_os_file_seal(file);
  if (status == 0)
    status = shs_os_file_examine(file, &facts);
  if (status == 0) {
    extent.file = facts.id;
    status = shs_backing_make(&extent, NULL, file, bytes, true, memory);
  }
  if (status < 0)
    return shs_fail_system(status, "cannot make an \"fd\" storage of %zu bytes", bytes);
  return 0;
}

static int create_anonymous(const struct shs_placement *placement, const struct shs_layout *layout,
                            size_t bytes, struct shs_memory **memory) {
  (void)layout;
  shs_escrow_poll();
  struct shs_os_handle file;
  int status = shs_os_file_create_anonymous(LABEL, &file);
  if (status == -EMFILE && shs_escrow_collect() > 0)
    status = shs_os_file_create_anonymous(LABEL, &file);
  if (status == -EOPNOTSUPP)
    return shs_fail(EOPNOTSUPP,
                    "\"fd\" storages are not available on Windows; use \"heap\" or \"name\"");
  if (status < 0)
    return shs_fail_system(status, "cannot make an \"fd\" storage");
  status = map_anonymous(file, bytes, memory);
  if (status < 0)
    shs_os_handle_close(&file);
  else if (placement->contents != NULL)
    memcpy((*memory)->base, placement->contents, bytes);
  return status;
}

static int refer(struct shs_memory *memory, const struct shs_custody *custody,
                 struct shs_writer *reference) {
  struct shs_backing *backing = memory->state.pointer;
  bool is_message = custody->keeper != SHS_KEEPER_NONE;
  /* A path that its creator removes on release may be gone before a message is read, so the message
   * uses the descriptor. */
  bool by_descriptor = memory->kind == &shs_fd_kind || (is_message && backing->remover != 0);
  struct shs_route route;
  route.extent = backing->extent;
  route.handle = by_descriptor ? backing->file : SHS_NO_HANDLE;
  route.passed = -1;
  memcpy(route.path, backing->path, strlen(backing->path) + 1);
  if (by_descriptor)
    shs_os_issuer_self(&route.issuer);
  int passable =
      by_descriptor && custody->descriptors != NULL ? shs_os_descriptor_of(route.handle) : -1;
  if (passable >= 0) {
    route.passed = shs_descriptors_add(custody->descriptors, passable);
    if (route.passed < 0)
      return route.passed;
  }
  route.is_in_escrow = by_descriptor && is_message && route.passed < 0;
  shs_route_write(&route, reference);
  return route.is_in_escrow ? shs_escrow_refer(&backing->escrow, custody, reference) : 0;
}

static int open_flags(const struct shs_route *route) {
  return route->extent.mode == SHS_MAP_SHARED ? SHS_OPEN_WRITE : 0;
}

static int open_passed(const struct shs_route *route, const struct shs_descriptors *descriptors,
                       struct shs_os_handle *file, struct shs_file_facts *facts) {
  if ((size_t)route->passed >= descriptors->count)
    return shs_fail(EBADF,
                    "the message needs at least %" PRId64 " descriptors, and %zu came with it",
                    (int64_t)route->passed + 1, descriptors->count);
  int passed = descriptors->fds[route->passed];
  struct shs_os_handle theirs = shs_os_handle_of_descriptor(passed);
  int status = shs_os_file_verify(theirs, &route->extent.file, facts);
  if (status == -ESTALE || status == -EBADF)
    return shs_fail(EBADF, "descriptor %d is not the file that was sent with the message", passed);
  if (status == 0)
    status = shs_os_handle_duplicate(theirs, file);
  return status < 0 ? shs_fail_system(status, "cannot receive an \"fd\" storage") : 0;
}

/* In another container the same user can have another number. */
static bool is_another_users(const struct shs_os_issuer *issuer) {
  struct shs_os_issuer self;
  shs_os_issuer_self(&self);
  return issuer->uid != self.uid && issuer->space == self.space;
}

static int open_issuers(const struct shs_route *route, struct shs_os_handle *file,
                        struct shs_file_facts *facts) {
  int status = shs_os_issuer_open_file(&route->issuer, shs_os_handle_number(route->handle),
                                       &route->extent.file, open_flags(route), file, facts);
  if (status == -ESTALE)
    return shs_fail(ESTALE, "the \"fd\" storage is gone: process %d has released it or ended%s",
                    route->issuer.pid,
                    route->passed >= 0 ? ", and its descriptor was not given in fds" : "");
  if (status == -EACCES && is_another_users(&route->issuer))
    return shs_fail(EACCES, "the \"fd\" storage belongs to another user");
  if (status == -EACCES)
    return shs_fail(EACCES,
                    "cannot reach the descriptors of process %d, which may be in another "
                    "container or have changed its user: share by \"name\" instead, or pass the "
                    "descriptor",
                    route->issuer.pid);
  return status < 0 ? shs_fail_system(status, "cannot open an \"fd\" storage") : 0;
}

/* Takes over `file`. */
static int map_route(const struct shs_route *route, const char *path, struct shs_os_handle file,
                     const struct shs_file_facts *facts, struct shs_memory **memory) {
  uint64_t end = route->extent.offset + route->extent.bytes;
  if (facts->size < end && route->extent.bytes > 0) {
    shs_os_handle_close(&file);
    return shs_fail(ESTALE,
                    "the file has been cut since it was shared: it has %" PRIu64
                    " bytes, and the storage needs %" PRIu64,
                    facts->size, end);
  }
  int status = shs_backing_make(&route->extent, path, file, facts->size, path == NULL, memory);
  if (status < 0 || path != NULL)
    shs_os_handle_close(&file);
  if (status < 0)
    return shs_fail_system(status, "cannot map %" PRIu64 " shared bytes", route->extent.bytes);
  return 0;
}

static int follow_path(const struct shs_route *route, struct shs_memory **memory) {
  *memory = shs_backing_find(&route->extent, route->path);
  if (*memory != NULL)
    return 0;
  struct shs_file_facts facts;
  struct shs_os_handle file;
  int status =
      shs_file_open_same(route->path, open_flags(route), &route->extent.file, &file, &facts);
  return status < 0 ? status : map_route(route, route->path, file, &facts, memory);
}

static int follow_descriptor(const struct shs_route *route,
                             const struct shs_descriptors *descriptors,
                             struct shs_memory **memory) {
  *memory = shs_backing_find(&route->extent, NULL);
  if (*memory != NULL)
    return 0;
  struct shs_file_facts facts;
  bool is_passed = route->passed >= 0 && descriptors != NULL;
  struct shs_os_handle file = SHS_NO_HANDLE;
  int status = is_passed ? open_passed(route, descriptors, &file, &facts)
                         : open_issuers(route, &file, &facts);
  return status < 0 ? status : map_route(route, NULL, file, &facts, memory);
}

static int open_reference(struct shs_reader *reference, const struct shs_descriptors *descriptors,
                          bool uses_hold, struct shs_memory **memory) {
  struct shs_route route;
  if (!shs_route_read(reference, &route))
    return shs_fail(EBADMSG, "the reference to a file or descriptor is damaged");
  int status = route.path[0] != '\0' ? follow_path(&route, memory) : -ESTALE;
  if (status == -ESTALE && shs_os_handle_is_set(route.handle))
    status = follow_descriptor(&route, descriptors, memory);
  if (status == 0 && uses_hold && route.is_in_escrow)
    shs_escrow_discard(reference);
  return status;
}

static int peek(struct shs_reader *reference, const struct shs_descriptors *descriptors,
                struct shs_memory **memory) {
  return open_reference(reference, descriptors, false, memory);
}

static bool skip_to_escrow(struct shs_reader *reference) {
  struct shs_route route;
  return shs_route_read(reference, &route) && route.is_in_escrow;
}

static void discard(struct shs_reader *reference) {
  if (skip_to_escrow(reference))
    shs_escrow_discard(reference);
}

static int resolve(struct shs_reader *reference, const struct shs_descriptors *descriptors,
                   struct shs_memory **memory) {
  return open_reference(reference, descriptors, true, memory);
}

static void transfer(struct shs_reader *reference, const struct shs_custody *custody) {
  if (skip_to_escrow(reference))
    shs_escrow_transfer(reference, custody);
}

const struct shs_kind shs_fd_kind = {.method = SHS_FD,
                                     .create = create_anonymous,
                                     .destroy = shs_backing_destroy,
                                     .refer = refer,
                                     .resolve = resolve,
                                     .peek = peek,
                                     .discard = discard,
                                     .transfer = transfer};

const struct shs_kind shs_file_kind = {.method = SHS_FILE,
                                       .destroy = shs_backing_destroy,
                                       .refer = refer,
                                       .resolve = resolve,
                                       .peek = peek,
                                       .discard = discard,
                                       .transfer = transfer};
