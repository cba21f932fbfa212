/* The checks of shstore doctor that all systems share. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/doctor.h"
#include "cli/text.h"
#include "core/base/error.h"
#include "core/convert/kernels.h"
#include "core/heap.h"
#include "cuda/load.h"
#include "os/system.h"

struct finding found(enum verdict verdict, const char *format, ...) {
  struct finding finding = {.verdict = verdict};
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(finding.detail, sizeof finding.detail, format, arguments);
  va_end(arguments);
  return finding;
}

struct finding lacks(enum verdict verdict, const char *feature, int status) {
  shs_error_set_system(status, "%s", feature);
  return found(verdict, "%s", shs_error_message());
}

int try_liveness(const struct shs_os_region *region) {
  struct shs_os_liveness lock;
  int status = shs_os_liveness_acquire(region, 0, &lock);
  if (status < 0)
    return status;
  bool was_held = shs_os_liveness_is_held(region, 0);
  shs_os_liveness_release(&lock);
  return was_held && !shs_os_liveness_is_held(region, 0) ? 0 : -EOPNOTSUPP;
}

int try_discarding(const struct shs_os_region *region) {
  int status = shs_os_region_commit(region, 0, shs_os_page_size());
  return status < 0 ? status : shs_os_region_discard(region, 0, shs_os_page_size());
}

int try_attaching(const char *label) {
  struct shs_os_region region = {0}, again = {0};
  int status = shs_os_region_create(label, SHS_OS_REGION_ALIGNMENT, &region);
  if (status == 0)
    status = shs_os_region_attach(label, shs_os_pid(), shs_os_handle_number(region.handle), &again);
  shs_os_region_close(&region);
  shs_os_region_close(&again);
  return status;
}

struct finding heap_is_good(void) {
  return found(GOOD, "up to %s each (SHSTORE_HEAP_LIMIT)", readable_size(shs_heap_limit()).text);
}

struct finding check_grace(void) {
  return found(GOOD, "%g s (SHSTORE_GRACE)", (double)shs_grace() / SHS_SECOND);
}

struct finding check_memory(void) {
  return found(GOOD, "%s", readable_size(shs_os_memory_limit()).text);
}

struct finding check_cpus(void) {
  return found(GOOD, "%d usable; conversions use the %s code", shs_os_cpus_usable(),
               shs_kernels()->name);
}

/* Most machines have no GPU, which is nothing to warn of. */
struct finding check_cuda(void) {
  int devices = shs_cuda_load();
  if (devices < 0)
    return found(ABSENT, "%s", shs_error_message());
  return found(GOOD, "%s", counted((uint64_t)devices, "device").text);
}
