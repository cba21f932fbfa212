#include "os/thread.h"

#include <process.h>

#include "os/probe.h"
#include "os/windows/thread.h"
#include "os/windows/win32.h"

#define STACK_BYTES (256 << 10)

static unsigned WINAPI begin(void *context) {
  const struct shs_os_thread *thread = context;
  thread->run(thread->context);
  return 0;
}

int shs_os_thread_start(struct shs_os_thread *thread, void (*run)(void *context), void *context) {
  *thread = (struct shs_os_thread){.run = run, .context = context};
  if (!SHS_FAULT("CreateThread"))
    thread->opaque =
        _beginthreadex(NULL, STACK_BYTES, begin, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  return thread->opaque != 0 ? 0 : -EAGAIN;
}

void shs_os_thread_join(struct shs_os_thread *thread) {
  WaitForSingleObject((HANDLE)thread->opaque, INFINITE);
  CloseHandle((HANDLE)thread->opaque);
}

static unsigned WINAPI begin_detached(void *run) {
  ((void (*)(void))run)();
  return 0;
}

int shs_win32_run_detached(void (*run)(void)) {
  uintptr_t thread = SHS_FAULT("CreateThread")
                         ? 0
                         : _beginthreadex(NULL, STACK_BYTES, begin_detached, (void *)run,
                                          STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  if (thread == 0)
    return -EAGAIN;
  CloseHandle((HANDLE)thread);
  return 0;
}
