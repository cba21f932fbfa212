#include "cuda/exporter.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/memory.h"
#include "os/sync.h"
#include "os/system.h"

#define LOCK_NUMBER 0
#define LABEL_ROOM 32

/* The process lock guards both, so that no child is forked while it would inherit the liveness
 * lock. */
static struct shs_cuda_address self;
static struct shs_cuda_exporter *watched;

static const char *label_of(uint64_t id, char label[static LABEL_ROOM]) {
  (void)snprintf(label, LABEL_ROOM, "shstore-cuda-%016" PRIx64, id);
  return label;
}

static int lock_for_good(const struct shs_os_region *region) {
  struct shs_os_liveness lock;
  int status = shs_os_liveness_acquire(region, LOCK_NUMBER, &lock);
  if (status == 0 && (status = shs_os_liveness_bind(&lock)) < 0)
    shs_os_liveness_release(&lock);
  return status;
}

static int become_exporter(void) {
  char label[LABEL_ROOM];
  uint64_t id = shs_os_random();
  struct shs_os_region region = {0};
  int status = shs_os_region_create(label_of(id, label), 0, &region);
  if (status < 0 || (status = lock_for_good(&region)) < 0) {
    shs_os_region_close(&region);
    return shs_fail_system(status, "cannot make the file that shows importers this process lives");
  }
  shs_usage.descriptors++;
  shs_usage.mappings++;
  self = (struct shs_cuda_address){id, shs_os_pid(), shs_os_handle_number(region.handle)};
  return 0;
}

int shs_cuda_exporter_self(struct shs_cuda_address *address) {
  shs_process_lock();
  int status = self.pid != 0 ? 0 : become_exporter();
  *address = self;
  shs_process_unlock();
  return status;
}

static int gone(const struct shs_cuda_address *address) {
  return shs_fail(ESTALE,
                  "the device memory is gone, since process %d, which exported it, has ended; an "
                  "exporter must outlive its importers",
                  address->pid);
}

static int add_watched(const struct shs_cuda_address *address,
                       struct shs_cuda_exporter **exporter) {
  char label[LABEL_ROOM];
  struct shs_os_region region = {0};
  int status =
      shs_os_region_attach(label_of(address->id, label), address->pid, address->fd, &region);
  if (status == -ESTALE)
    return gone(address);
  *exporter = status == 0 ? shs_os_alloc(sizeof **exporter) : NULL;
  if (*exporter == NULL) {
    shs_os_region_close(&region);
    return shs_fail_system(status < 0 ? status : -ENOMEM,
                           "cannot reach process %d, which exported the device memory",
                           address->pid);
  }
  **exporter = (struct shs_cuda_exporter){*address, region, 0, watched};
  watched = *exporter;
  shs_usage.descriptors++;
  return 0;
}

int shs_cuda_exporter_watch(const struct shs_cuda_address *address,
                            struct shs_cuda_exporter **exporter) {
  shs_process_lock();
  struct shs_cuda_exporter *found = watched;
  while (found != NULL && found->address.id != address->id)
    found = found->next;
  int status = found != NULL ? 0 : add_watched(address, &found);
  if (status == 0) {
    found->users++;
    *exporter = found;
  }
  shs_process_unlock();
  return status;
}

int shs_cuda_exporter_check(const struct shs_cuda_exporter *exporter) {
  return shs_os_liveness_is_held(&exporter->region, LOCK_NUMBER) ? 0 : gone(&exporter->address);
}

void shs_cuda_exporter_release(struct shs_cuda_exporter *exporter) {
  shs_process_lock();
  if (--exporter->users == 0) {
    struct shs_cuda_exporter **link = &watched;
    while (*link != exporter)
      link = &(*link)->next;
    *link = exporter->next;
    shs_os_region_close(&exporter->region);
    shs_usage.descriptors--;
    shs_os_free(exporter);
  }
  shs_process_unlock();
}
