#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "core/memory/kinds.h"
#include "core/name.h"
#include "core/name/linux/manager.h"

enum { THREADS = 4, TURNS = 300 };

static const struct shs_layout layout = {.type = SHS_INT32, .dims = 2, .shape = {2, 3}};
static char name[128];

static void prepare(void) {
  const char *prefix = getenv("SPEC_NAME_PREFIX");
  (void)snprintf(name, sizeof name, "%s%d", prefix != NULL ? prefix : "spec-", getpid());
  setenv("SHSTORE_MANAGER", "/nonexistent", 1);
}

static int make(struct shs_memory **memory) {
  static const int32_t contents[6] = {1, 2, 3, 4, 5, 6};
  struct shs_placement placement = {.method = SHS_NAME, .name = name, .contents = contents};
  return shs_memory_create(&placement, &layout, memory);
}

static int look(void) {
  struct shs_memory *memory = NULL;
  struct shs_view found;
  int status = shs_name_open(name, 0, &memory, &found);
  if (status < 0)
    return status;
  CHECK_EQUAL(found.layout.shape[1], 3);
  CHECK_EQUAL(((int32_t *)memory->base)[5], 6);
  shs_memory_release(memory);
  return 0;
}

static void make_and_die(void *unused) {
  struct shs_memory *memory = unused;
  CHECK_EQUAL(make(&memory), 0);
}

TEST(a_name_lasts_as_long_as_its_holder_and_is_taken_over_after) {
  struct shs_memory *memory = NULL, *second = NULL;
  prepare();
  CHECK_EQUAL(check_wait(check_fork(make_and_die, NULL)), 0);
  CHECK_EQUAL(make(&memory), 0);
  CHECK_EQUAL(make(&second), -EEXIST);
  CHECK_EQUAL(look(), 0);
  shs_memory_release(memory);
  CHECK_EQUAL(shs_name_unlink(name), -ENOENT);
}

TEST(a_message_holds_a_name_until_it_is_resolved) {
  struct shs_memory *memory = NULL;
  uint8_t bytes[SHS_MAX_REFERENCE];
  struct shs_writer writer = shs_writer_on(bytes, sizeof bytes);
  prepare();
  CHECK_EQUAL(make(&memory), 0);
  CHECK_EQUAL(
      shs_reference_write(memory, &(struct shs_custody){.keeper = SHS_KEEPER_MESSAGE}, &writer), 0);
  shs_memory_release(memory);
  size_t length = (size_t)(writer.at - bytes);
  for (size_t cut = 0; cut < length; cut++)
    CHECK_EQUAL(shs_reference_resolve(bytes, cut, NULL, &memory), -EBADMSG);
  CHECK_EQUAL(shs_reference_resolve(bytes, length, NULL, &memory), 0);
  shs_memory_release(memory);
  CHECK_EQUAL(shs_reference_resolve(bytes, length, NULL, &memory), -ESTALE);
}

static void *make_and_look(void *unused) {
  for (int turn = 0; turn < TURNS; turn++) {
    struct shs_memory *memory = NULL;
    int status = make(&memory);
    CHECK(status == 0 || status == -EEXIST);
    int seen = look();
    CHECK(seen == 0 || (seen == -ENOENT && status != 0));
    shs_memory_release(status == 0 ? memory : NULL);
  }
  return unused;
}

static void in_threads(void *(*body)(void *)) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK_EQUAL(pthread_create(&threads[i], NULL, body, NULL), 0);
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
}

TEST(threads_contend_for_one_name_and_leave_nothing) {
  prepare();
  in_threads(make_and_look);
  CHECK_EQUAL(shs_usage.mappings, 0);
  CHECK_EQUAL(shs_name_unlink(name), -ENOENT);
}

static void *reach_manager(void *unused) {
  struct shs_manager_address address;
  CHECK_EQUAL(shs_manager_reach(&address), 0);
  CHECK(shs_os_local_connect(address.socket) >= 0);
  return unused;
}

TEST(threads_start_the_manager_together_and_gain_no_child) {
  char program[PATH_MAX];
  check_needs_real_kernel("an emulated program cannot run another");
  const char *build = getenv("SHSTORE_BUILD");
  (void)snprintf(program, sizeof program, "%s/bin/shstore", build != NULL ? build : "build");
  setenv("SHSTORE_MANAGER", program, 1);
  in_threads(reach_manager);
  CHECK_EQUAL(waitpid(-1, NULL, WNOHANG | __WALL), -1);
}
