/* Threads of the library's own. */
#ifndef SHS_OS_THREAD_H
#define SHS_OS_THREAD_H

#include <stdint.h>

struct shs_os_thread {
  void (*run)(void *context);
  void *context;
  uintptr_t opaque;
};

/* Calls `run` on a new thread, which has a small stack and gets none of the host's signals. The
 * struct must stay where it is until the thread has been joined. */
int shs_os_thread_start(struct shs_os_thread *thread, void (*run)(void *context), void *context);
void shs_os_thread_join(struct shs_os_thread *thread);

#endif
