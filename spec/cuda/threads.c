/* A statically linked C program whose threads make, share and reopen device storages at once. */
#include <pthread.h>
#include <shstore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define THREADS 4
#define TURNS 300

static void must(int status) {
  if (status < 0) {
    (void)fprintf(stderr, "%s\n", shstore_error_message());
    abort();
  }
}

static void take_turn(int32_t value, shstore_storage *everyones) {
  static const shstore_options on_device = {.method = SHSTORE_CUDA};
  char handle[SHSTORE_HANDLE_SIZE];
  shstore_storage *made, *opened, *host;
  int64_t count = 1 + value % 5000;
  must(shstore_storage_new(SHSTORE_INT32, 1, &count, &on_device, &made));
  must(shstore_storage_fill(made, value));
  if (value % 3 == 0)
    (void)shstore_storage_data(made);
  must(shstore_storage_share(made, NULL, handle, sizeof handle));
  must(shstore_storage_incref(made));
  shstore_storage_release(made);
  must(shstore_storage_open(handle, 0, &opened));
  must(shstore_storage_decref(opened));
  must(shstore_storage_clone(opened, &(shstore_options){.method = SHSTORE_HEAP}, &host));
  if (((const int32_t *)shstore_storage_data(host))[count - 1] != value)
    abort();
  shstore_storage_release(host);
  shstore_storage_release(opened);

  must(shstore_storage_share(everyones, NULL, handle, sizeof handle));
  must(shstore_storage_open(handle, 0, &opened));
  shstore_storage_release(opened);
}

static void *work(void *everyones) {
  static _Atomic int32_t next_value;
  for (int turn = 0; turn < TURNS; turn++)
    take_turn(atomic_fetch_add(&next_value, 7), everyones);
  return NULL;
}

int main(void) {
  shstore_storage *everyones;
  must(shstore_storage_new(SHSTORE_INT8, 1, &(int64_t){1},
                           &(shstore_options){.method = SHSTORE_CUDA}, &everyones));
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    must(-pthread_create(&threads[i], NULL, work, everyones));
  for (int i = 0; i < THREADS; i++)
    must(-pthread_join(threads[i], NULL));
  shstore_storage_release(everyones);
  return 0;
}
