/* shstore doctor. It tries each feature, since a sandbox may lack one whatever its version says.
 * It starts nothing, and leaves nothing behind. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/text.h"
#include "core/base/error.h"
#include "core/convert/kernels.h"
#include "core/heap.h"
#include "core/name/linux/manager.h"
#include "cuda/load.h"
#include "os/linux/procfs.h"
#include "os/linux/shm.h"
#include "os/sync.h"

#define LABEL "shstore-doctor"
/* Containers get 64 MB by default, which a few batches fill. */
#define AMPLE_SHM (UINT64_C(256) << 20)
#define AMPLE_DESCRIPTORS 256

enum verdict { GOOD, ABSENT, WARNING, FAILED };

struct finding {
  enum verdict verdict;
  char detail[640];
};

__attribute__((format(printf, 2, 3))) static struct finding found(enum verdict verdict,
                                                                  const char *format, ...) {
  struct finding finding = {.verdict = verdict};
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(finding.detail, sizeof finding.detail, format, arguments);
  va_end(arguments);
  return finding;
}

static struct finding lacks(enum verdict verdict, const char *feature, int status) {
  shs_error_set_system(status, "%s", feature);
  return found(verdict, "%s", shs_error_message());
}

static int try_liveness(const struct shs_os_region *region) {
  struct shs_os_liveness lock;
  int status = shs_os_liveness_acquire(region, 0, &lock);
  if (status < 0)
    return status;
  bool was_held = shs_os_liveness_is_held(region, 0);
  shs_os_liveness_release(&lock);
  return was_held && !shs_os_liveness_is_held(region, 0) ? 0 : -EOPNOTSUPP;
}

static int try_punching(const struct shs_os_region *region) {
  int status = shs_os_region_commit(region, 0, shs_os_page_size());
  return status < 0 ? status : shs_os_region_discard(region, 0, shs_os_page_size());
}

static struct finding check_heap(void) {
  struct shs_os_region region;
  int status = shs_os_region_create(LABEL, SHS_OS_REGION_ALIGNMENT, &region);
  if (status < 0)
    return lacks(FAILED, "sealed anonymous files (memfd_create)", status);
  status = try_liveness(&region);
  int punched = try_punching(&region);
  shs_os_region_close(&region);
  if (status < 0)
    return lacks(FAILED, "open file description locks", status);
  if (punched < 0)
    return lacks(WARNING,
                 "a heap cannot give freed memory back, or use it for larger storages, without "
                 "punching holes (fallocate)",
                 punched);
  return found(GOOD, "up to %s each (SHSTORE_HEAP_LIMIT)", readable_size(shs_heap_limit()).text);
}

static struct finding check_handles(void) {
  struct shs_os_region region = {0}, again = {0};
  int opened = shs_os_region_create(LABEL, 0, &region);
  if (opened == 0)
    opened = shs_os_region_attach(LABEL, shs_os_pid(), shs_os_handle_number(region.handle), &again);
  shs_os_region_close(&region);
  shs_os_region_close(&again);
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
    return lacks(FAILED, "unnamed files (O_TMPFILE) in " SHS_SHM_MOUNT, status);
  if ((status = try_lock_in_mapping(status)) < 0)
    return lacks(FAILED, "locks that last as long as a mapping", status);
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

static struct finding check_grace(void) {
  return found(GOOD, "%g s (SHSTORE_GRACE)", (double)shs_grace() / SHS_SECOND);
}

static struct finding check_memory(void) {
  return found(GOOD, "%s", readable_size(shs_os_memory_limit()).text);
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

static struct finding check_cpus(void) {
  return found(GOOD, "%d usable; conversions use the %s code", shs_os_cpus_usable(),
               shs_kernels()->name);
}

/* Most machines have no GPU, which is nothing to warn of. */
static struct finding check_cuda(void) {
  int devices = shs_cuda_load();
  if (devices < 0)
    return found(ABSENT, "%s", shs_error_message());
  return found(GOOD, "%s", counted((uint64_t)devices, "device").text);
}

static const struct {
  const char *name;
  struct finding (*run)(void);
} checks[] = {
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

#define CHECK_COUNT (sizeof checks / sizeof *checks)

static const char *const verdicts[] = {
    [GOOD] = "ok", [ABSENT] = "absent", [WARNING] = "warning", [FAILED] = "failed"};

static void print_table(const struct finding *findings) {
  struct table table = {.alignment = "lll"};
  table_add_row(&table, (const char *[]){"CHECK", "STATUS", "DETAIL"});
  for (size_t i = 0; i < CHECK_COUNT; i++)
    table_add_row(&table, (const char *[]){checks[i].name, verdicts[findings[i].verdict],
                                           findings[i].detail});
  table_print(&table);
}

static void print_json(const struct finding *findings, bool ok) {
  json_open(NULL, '{');
  json_boolean("ok", ok);
  json_open("checks", '[');
  for (size_t i = 0; i < CHECK_COUNT; i++) {
    json_open(NULL, '{');
    json_text("name", checks[i].name);
    json_text("status", verdicts[findings[i].verdict]);
    json_text("detail", findings[i].detail);
    json_close('}');
  }
  json_close(']');
  json_close('}');
}

int command_doctor(const struct invocation *invocation) {
  struct finding findings[CHECK_COUNT];
  bool ok = true;
  for (size_t i = 0; i < CHECK_COUNT; i++) {
    findings[i] = checks[i].run();
    ok &= findings[i].verdict != FAILED;
  }
  if (invocation->json)
    print_json(findings, ok);
  else
    print_table(findings);
  return ok ? STATUS_OK : STATUS_FAILED;
}
