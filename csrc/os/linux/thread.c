#include "os/thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "os/probe.h"

#define STACK_BYTES (256 << 10)

_Static_assert(sizeof(pthread_t) == sizeof(uintptr_t), "a thread's id fits");

static void *enter(void *argument) {
  const struct shs_os_thread *thread = argument;
  pthread_setname_np(pthread_self(), "shstore");
  thread->run(thread->context);
  return NULL;
}

/* The host's thread-local variables are taken from the stack, and may need more than it has. */
static int create(pthread_t *id, struct shs_os_thread *thread) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, STACK_BYTES);
  int error = pthread_create(id, &small, enter, thread);
  pthread_attr_destroy(&small);
  return error == EINVAL ? pthread_create(id, NULL, enter, thread) : error;
}

int shs_os_thread_start(struct shs_os_thread *thread, void (*run)(void *context), void *context) {
  if (SHS_FAULT("pthread_create"))
    return -EAGAIN;
  thread->run = run;
  thread->context = context;
  sigset_t all, former;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &former);
  pthread_t id;
  int error = create(&id, thread);
  pthread_sigmask(SIG_SETMASK, &former, NULL);
  memcpy(&thread->opaque, &id, sizeof id);
  return -error;
}

void shs_os_thread_join(struct shs_os_thread *thread) {
  pthread_t id;
  memcpy(&id, &thread->opaque, sizeof id);
  pthread_join(id, NULL);
}
