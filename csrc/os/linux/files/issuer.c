#include "os/issuer.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/linux/handle.h"
#include "os/linux/procfs.h"
#include "os/system.h"

/* Remembered with the pid, since a child may be born into another namespace. */
static uint32_t own_space(int32_t pid) {
  static _Atomic uint64_t remembered;
  uint64_t both = atomic_load_explicit(&remembered, memory_order_relaxed);
  if ((int32_t)(both >> 32) == pid)
    return (uint32_t)both;
  uint32_t space = shs_os_pid_space();
  if (space != 0)
    atomic_store_explicit(&remembered, (uint64_t)pid << 32 | space, memory_order_relaxed);
  return space;
}

void shs_os_issuer_self(struct shs_os_issuer *issuer) {
  int32_t pid = shs_os_pid();
  *issuer = (struct shs_os_issuer){pid, shs_os_uid(), own_space(pid)};
}

/* Whether it ran as this user, where its pid means the same as here. */
static bool is_near(const struct shs_os_issuer *issuer) {
  struct shs_os_issuer self;
  shs_os_issuer_self(&self);
  return issuer->uid == self.uid && issuer->space == self.space;
}

bool shs_os_issuer_is_gone(const struct shs_os_issuer *issuer) {
  if (!is_near(issuer))
    return false;
  /* Signal 0 only asks, and comes last in case the process is reaped in between. EPERM means that
   * the pid now belongs to another user. */
  return issuer->pid <= 0 || shs_os_live_thread(issuer->pid) == 0 || kill(issuer->pid, 0) != 0;
}

/* -ESTALE only if the thread's descriptors can be seen, and that one is not among them. */
static int locate_through(int32_t thread, const void *fd) {
  char path[SHS_PROC_PATH_ROOM];
  int directory_length = snprintf(path, sizeof path, "/proc/%d/fd/", thread);
  (void)snprintf(path + directory_length, sizeof path - (size_t)directory_length, "%d",
                 *(const int *)fd);
  int located = shs_os_proc_failure(shs_os_locate(path));
  if (located != -ENOENT && located != -ESRCH && located != -EACCES && located != -EPERM)
    return located;
  /* ENOENT is also what a hidden process gives. */
  path[directory_length] = '\0';
  return located == -ENOENT && access(path, F_OK) == 0 ? -ESTALE : -EACCES;
}

static int locate(const struct shs_os_issuer *issuer, int fd) {
  if (!is_near(issuer))
    return shs_os_proc_failure(-ENOENT) == -SHS_ENOPROC ? -SHS_ENOPROC : -EACCES;
  int located = shs_os_through_live_thread(issuer->pid, locate_through, &fd);
  return located == -EACCES && shs_os_issuer_is_gone(issuer) ? -ESTALE : located;
}

bool shs_os_issuer_hides(const struct shs_os_issuer *issuer, int32_t number) {
  int located = locate(issuer, number);
  shs_os_close(located);
  return located == -EACCES;
}

int shs_os_issuer_open_file(const struct shs_os_issuer *issuer, int32_t number,
                            const struct shs_file_id *id, int flags, struct shs_os_handle *file,
                            struct shs_file_facts *facts) {
  int located = locate(issuer, number);
  int status = located < 0 ? located : shs_os_file_verify(shs_handle_of(located), id, facts);
  status = shs_adopt_fd(status < 0 ? status : shs_os_file_reopen(located, flags), file);
  shs_os_close(located);
  return status;
}
