/* What shstore doctor checks on Linux. */
#include <inttypes.h>

#include "cli/doctor.h"
#include "cli/text.h"
#include "core/base/error.h"
#include "core/name/linux/manager.h"
#include "os/linux/procfs.h"
#include "os/linux/shm.h"

#define LABEL "shstore-doctor"
/* Containers get 64 MB by default, which a few batches fill. */
#define AMPLE_SHM (UINT64_C(256) << 20)
#define AMPLE_DESCRIPTORS 256

static struct finding check_heap(void) {
  struct shs_os_region region;
  int status = shs_os_region_create(LABEL, SHS_OS_REGION_ALIGNMENT, &region);
  if (status < 0)
    return lacks(BROKEN, "sealed anonymous files (memfd_create)", status);
  status = try_liveness(&region);
  int punched = try_discarding(&region);
  shs_os_region_close(&region);
  if (status < 0)
    return lacks(BROKEN, "open file description locks", status);
  if (punched < 0)
    return lacks(WARNING,
                 "a heap cannot give freed memory back, or use it for larger storages, without "
                 "punching holes (fallocate)",
                 punched);
  return heap_is_good();
}

static struct finding check_handles(void) {
  int opened = try_attaching(LABEL);
  if (opened < 0)
    return lacks(WARNING, "share by name, since /proc/PID/fd does not work", opened);
  return found(GOOD, "/proc/PID/fd reaches anonymous memory");
}

/* Closes `fd`. */
static int try_lock_in_mapping(int fd) {
  void *mapping = NULL;
  int other = shs_os_file_reopen(fd, SHS_OPEN_WRITE);
  int status = other < 0 ? other : shs_os_file_lock(fd, SHS_LOCK_SHARED);
  if (status == 0)
    status = shs_os_map(shs_handle_of(fd), 0, 1, SHS_MAP_SHARED, &mapping);
  shs_os_close(fd);
  if (status == 0) {
    bool was_kept = shs_os_file_lock(other, SHS_LOCK_EXCLUSIVE) == -EAGAIN;
    shs_os_unmap(mapping, 1);
    status = was_kept ? shs_os_file_lock(other, SHS_LOCK_EXCLUSIVE) : -EOPNOTSUPP;
  }
  shs_os_close(other);
  return status;
}

static struct finding check_names(void) {
  uint64_t total, available;
  int status = shs_os_shm_create_unnamed();
  if (status < 0)
    return lacks(BROKEN, "unnamed files (O_TMPFILE) in " SHS_SHM_MOUNT, status);
  if ((status = try_lock_in_mapping(status)) < 0)
    return lacks(BROKEN, "locks that last as long as a mapping", status);
  if ((status = shs_os_shm_space(&total, &available)) < 0)
    return lacks(WARNING, "the size of " SHS_SHM_MOUNT, status);
  if (total == UINT64_MAX)
    return found(GOOD, SHS_SHM_MOUNT " has no limit");
  return found(available < AMPLE_SHM ? WARNING : GOOD, SHS_SHM_MOUNT " has %s free of %s%s",
               readable_size(available).text, readable_size(total).text,
               available < AMPLE_SHM ? "; the heap does not use it" : "");
}

static struct finding check_manager(void) {
  struct shs_manager_address address;
  char program[PATH_MAX];
  if (shs_manager_address(&address) < 0)
    return found(WARNING, "%s", shs_error_message());
  int socket = shs_os_local_connect(address.socket);
  int pid = socket < 0 ? socket : shs_os_local_peer(socket);
  shs_os_close(socket);
  if (pid >= 0)
    return found(GOOD, "running as process %d, on %s", pid, address.socket);
  if (pid != -ENOENT && pid != -ECONNREFUSED)
    return lacks(WARNING, address.socket, pid);
  if (shs_manager_program(program) < 0)
    return found(WARNING, "%s", shs_error_message());
  return found(GOOD, "not running; it starts when a name is used");
}

static struct finding check_descriptors(void) {
  uint64_t limit = shs_os_descriptor_limit();
  return found(limit < AMPLE_DESCRIPTORS ? WARNING : GOOD,
               "%" PRIu64 " (ulimit -n); each \"fd\" storage takes one", limit);
}

static struct finding check_mappings(void) {
  int limit = shs_os_mapping_limit();
  if (limit < 0)
    return lacks(WARNING, "vm.max_map_count", limit);
  return found(GOOD, "%d (vm.max_map_count); each storage off the heap takes one", limit);
}

const struct check checks[MOST_CHECKS] = {
    {"heap", check_heap},
    {"handles", check_handles},
    {"names", check_names},
    {"manager", check_manager},
    {"grace", check_grace},
    {"memory", check_memory},
    {"descriptors", check_descriptors},
    {"mappings", check_mappings},
    {"cpus", check_cpus},
    {"cuda", check_cuda},
};
