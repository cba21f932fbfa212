#include "os/probe.h"

#ifdef SHSTORE_PROBES
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

struct shs_probe *shs_probe_map_plan(const char *path) {
  int fd = open(path, O_RDWR | O_CLOEXEC);
  if (fd < 0)
    return NULL;
  struct shs_probe *plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  return plan != MAP_FAILED ? plan : NULL;
}

void shs_probe_halt(enum shs_probe_action action) {
  (void)raise(action == SHS_PROBE_KILL ? SIGKILL : SIGSTOP);
}
#endif
