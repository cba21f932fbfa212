/* A segment is built with no name, so nobody sees half of one and a killed maker leaves nothing. */
#include <inttypes.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/name/linux/internal.h"
#include "core/name/linux/manager.h"
#include "os/linux/shm.h"
#include "os/probe.h"

/* From this size, the free space is checked first: a reservation that fails would fill it
 * meanwhile. */
#define LARGE (UINT64_C(16) << 20)

static int fail_taken(const struct shs_segment_file *file, int state) {
  static const char *const reasons[] = {
      [SHS_NAME_HELD] = "a live process holds it",
      [SHS_NAME_PERSISTENT] = "it persists until it is unlinked",
      [SHS_NAME_IN_MESSAGE] = "a message that is not decoded yet holds it",
      [SHS_NAME_IN_GRACE] = "it is kept for a receiver until its grace period ends",
  };
  return shs_fail(EEXIST, "the name '%s' is taken: %s", file->name, reasons[state]);
}

/* Succeeds if the name is free, or was dead and has been removed. */
static int vacate(const char *name) {
  struct shs_segment_file file;
  int status = shs_segment_open(name, &file);
  if (status == -EINVAL || status == -EPROTONOSUPPORT || status == -EACCES)
    return shs_fail(EEXIST, "the name is taken: %s", shs_error_message());
  if (status == 0) {
    status = shs_segment_collect_after_waiting(&file);
    shs_segment_close(&file);
  }
  if (status == -ENOENT || status == SHS_NAME_DEAD)
    return 0;
  return status < 0 ? status : fail_taken(&file, status);
}

static int collect_one(struct shs_segment_file *file, struct shs_census *census, void *context) {
  (void)context;
  (void)shs_segment_collect(file, census);
  return 0;
}

static int reserve_if_room(int fd, uint64_t size) {
  uint64_t total, available;
  if (size >= LARGE && shs_os_shm_space(&total, &available) == 0 && size > available)
    return -ENOSPC;
  return shs_os_file_allocate(shs_handle_of(fd), 0, size);
}

static int reserve(int fd, size_t bytes) {
  uint64_t size = shs_segment_size(bytes), total, available;
  if (size >= LARGE && size > shs_os_memory_limit() &&
      (shs_os_shm_space(&total, &available) < 0 || size <= available))
    return shs_fail(
        ENOMEM,
        "out of memory: cannot allocate %zu bytes of named memory: the limit is %" PRIu64
        " bytes, the memory of this machine or control group",
        bytes, shs_os_memory_limit());
  int status = reserve_if_room(fd, size);
  /* Dead names may be in the way, if no manager has got to them. */
  if (status == -ENOSPC && shs_segment_each(collect_one, NULL) == 0)
    status = reserve_if_room(fd, size);
  if (status == -ENOSPC && shs_os_shm_space(&total, &available) == 0)
    return shs_fail(ENOSPC,
                    "cannot allocate %zu bytes of named memory: the limit of " SHS_SHM_MOUNT
                    " is %" PRIu64 " bytes, of which %" PRIu64
                    " are free (enlarge it, or share on the heap)",
                    bytes, total, available);
  if (status < 0)
    return shs_fail_system(status, "cannot allocate %zu bytes of named memory", bytes);
  return 0;
}

/* Writing the contents through the descriptor saves a page fault for every page. */
static int lock_and_map(int fd, const void *contents, struct shs_held_segment *segment) {
  struct shs_file_info info;
  void *address = NULL;
  int status = shs_os_file_info(fd, &info);
  if (status == 0 && contents != NULL)
    status = shs_os_shm_write(fd, sizeof *segment->header, contents, segment->bytes);
  if (status == 0)
    status = shs_os_file_lock(fd, SHS_LOCK_SHARED);
  if (status == 0)
    status = shs_os_map(shs_handle_of(fd), 0, shs_segment_size(segment->bytes), SHS_MAP_SHARED,
                        &address);
  if (status != 0)
    return shs_fail_system(status, "cannot map %" PRIu64 " bytes of named memory", segment->bytes);
  segment->header = address;
  segment->inode = info.inode;
  return 0;
}

static void describe(const struct shs_held_segment *segment, const struct shs_view *view,
                     bool persist) {
  shs_segment_format(segment->header, shs_segment_trailer_of(segment), view, segment->bytes);
  segment->header->id = segment->id;
  segment->header->flags = persist ? SHS_SEGMENT_PERSISTS : 0;
  shs_segment_renew_grace(segment);
}

static int publish(int fd, const char *name, bool persist) {
  for (;;) {
    /* First, so that there is no moment at which dying leaves a name that nobody watches. */
    if (!persist)
      shs_manager_summon();
    SHS_STEP("name.linking");
    int status = shs_os_shm_link(fd, name);
    SHS_STEP("name.linked");
    if (status != -EEXIST)
      return status < 0 ? shs_fail_system(status, "cannot create the name '%s'", name) : 0;
    status = vacate(name);
    if (status < 0)
      return status;
  }
}

static int choose_name(const char *wanted, struct shs_held_segment *segment) {
  if (wanted == NULL) {
    (void)snprintf(segment->name, sizeof segment->name, "shstore-%016" PRIx64, segment->id);
    return 0;
  }
  int status = shs_name_check(&wanted);
  if (status < 0)
    return status;
  (void)snprintf(segment->name, sizeof segment->name, "%s", wanted);
  /* Before allocating, since a dead owner of the name may have the room that is needed. */
  return vacate(wanted);
}

int shs_segment_create(const struct shs_placement *placement, const struct shs_layout *layout,
                       size_t bytes, struct shs_held_segment *segment) {
  *segment = (struct shs_held_segment){.id = shs_os_random(), .bytes = bytes};
  int status = choose_name(placement->name, segment);
  if (status < 0)
    return status;
  int fd = shs_os_shm_create_unnamed();
  if (fd < 0)
    return shs_fail_system(fd, "cannot create named memory in " SHS_SHM_MOUNT);
  status = reserve(fd, bytes);
  SHS_STEP("name.reserved");
  if (status == 0)
    status = lock_and_map(fd, placement->contents, segment);
  if (status == 0) {
    struct shs_view whole = {.layout = *layout};
    describe(segment, placement->view != NULL ? placement->view : &whole, placement->persist);
    status = publish(fd, segment->name, placement->persist);
    if (status < 0)
      shs_os_unmap(segment->header, shs_segment_size(bytes));
  }
  shs_os_close(fd);
  return status;
}
