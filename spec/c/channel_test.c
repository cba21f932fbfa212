#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "check.h"
#include "core/message/bundle.h"
#include "ipc/atomics.h"
#include "ipc/channel/queue.h"
#include "ipc/condition.h"
#include "ipc/mutex.h"

enum { SENDERS = 3, RECEIVERS = 3, EACH = 3000, WORDS = 5000 };

static const struct shs_placement heap = {.method = SHS_HEAP, .zero = true};

static struct { struct shs_storage channel, mutex, condition, tally; } shared;

static void set_up(int64_t capacity) {
  struct shs_layout tally = {SHS_ARRAY, SHS_INT64, 1, {2}};
  CHECK_EQUAL(shs_channel_create(&heap, capacity, &shared.channel), 0);
  CHECK_EQUAL(shs_mutex_create(&heap, &shared.mutex), 0);
  CHECK_EQUAL(shs_condition_create(&heap, &shared.condition), 0);
  CHECK_EQUAL(shs_storage_create(&heap, &tally, &shared.tally), 0);
}

/* Some fit a slot, most go through the arena, and one in sixteen spills. */
static size_t words_in(uint32_t number) {
  return number % 16 == 0 ? WORDS : 1 + number % 16 * (number % 16) * 9;
}

static int send_number(uint32_t number, int64_t deadline) {
  uint32_t words[WORDS];
  for (size_t i = 0; i < words_in(number); i++)
    words[i] = number;
  struct shs_buffer message = {0}, memories = {0};
  struct shs_outgoing outgoing;
  struct shs_custody custody = {.keeper = SHS_KEEPER_PROCESS};
  CHECK_EQUAL(shs_bundle_write(&message, words, words_in(number) * 4, NULL, 0, &custody, &memories,
                               &outgoing),
              0);
  struct shs_wait wait = {.deadline = deadline};
  int status;
  do
    status = shs_channel_send(&shared.channel, message.bytes, message.length, &wait);
  while (status == -EINTR);
  shs_buffer_free(&message);
  return status;
}

/* The number, or a negative status. */
static int64_t receive_number(int64_t deadline) {
  struct shs_receipt *receipt;
  struct shs_wait wait = {.deadline = deadline};
  int status;
  do
    status = shs_channel_receive(&shared.channel, &receipt, &wait);
  while (status == -EINTR);
  if (status < 0)
    return status;
  struct shs_bundle bundle;
  uint32_t first, last;
  CHECK_EQUAL(shs_bundle_read(&receipt->incoming, &bundle), 0);
  memcpy(&first, bundle.bytes, 4);
  memcpy(&last, (const char *)bundle.bytes + bundle.length - 4, 4);
  CHECK_EQUAL(bundle.length, words_in(first) * 4);
  CHECK_EQUAL(last, first);
  shs_channel_commit(receipt);
  return first;
}

static void send_all(void *unused) {
  (void)unused;
  for (uint32_t number = 1; number <= EACH; number++)
    CHECK_EQUAL(send_number(number, SHS_FOREVER), 0);
}

static void receive_all(void *unused) {
  (void)unused;
  int64_t number;
  while ((number = receive_number(SHS_FOREVER)) > 0)
    shs_atomic_add(&shared.tally, 0, number);
  CHECK_EQUAL(number, -EPIPE);
}

static void check_tally(void) {
  CHECK_EQUAL(shs_atomic_load(&shared.tally, 0), SENDERS * (EACH * (EACH + 1) / 2));
}

TEST(a_channel_passes_each_message_once_between_processes) {
  set_up(3);
  pid_t children[SENDERS + RECEIVERS];
  for (int i = 0; i < SENDERS + RECEIVERS; i++)
    children[i] = check_fork(i < SENDERS ? send_all : receive_all, NULL);
  for (int i = 0; i < SENDERS + RECEIVERS; i++) {
    if (i == SENDERS)
      shs_channel_close(&shared.channel);
    CHECK_EQUAL(check_wait(children[i]), 0);
  }
  check_tally();
}

static void *run_in_thread(void *is_sender) {
  (is_sender != NULL ? send_all : receive_all)(NULL);
  return NULL;
}

TEST(a_channel_passes_each_message_once_between_threads) {
  set_up(3);
  pthread_t threads[SENDERS + RECEIVERS];
  for (int i = 0; i < SENDERS + RECEIVERS; i++)
    CHECK_EQUAL(pthread_create(&threads[i], NULL, run_in_thread, i < SENDERS ? &shared : NULL), 0);
  for (int i = 0; i < SENDERS + RECEIVERS; i++) {
    if (i == SENDERS)
      shs_channel_close(&shared.channel);
    CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
  }
  check_tally();
}

TEST(a_channel_keeps_its_order_and_bound_as_its_counts_wrap) {
  set_up(3);
  struct shs_queue *queue = shs_queue_of(shared.channel.memory);
  uint32_t near_the_end = 0U - 5 * SHS_EVENT_ONE;
  queue->senders.done.word = queue->receivers.done.word = near_the_end;
  queue->senders.arena_tail = UINT32_MAX - 1000;
  queue->senders.last_seen = shs_event_count(near_the_end);
  CHECK_EQUAL(send_number(1, 0), 0);
  CHECK_EQUAL(send_number(2, 0), 0);
  for (uint32_t number = 3; number < 20; number++) {
    CHECK_EQUAL(send_number(number, 0), 0);
    CHECK_EQUAL(send_number(number, 0), -ETIMEDOUT);
    CHECK_EQUAL(shs_channel_length(&shared.channel), 3);
    CHECK_EQUAL(receive_number(0), number - 2);
  }
}

TEST(a_damaged_slot_costs_only_its_own_message) {
  set_up(2);
  CHECK_EQUAL(send_number(1, 0), 0);
  CHECK_EQUAL(send_number(2, 0), 0);
  shs_queue_slot(shs_queue_of(shared.channel.memory), 0)->length = UINT32_MAX;
  CHECK_EQUAL(receive_number(0), -EBADMSG);
  CHECK_EQUAL(receive_number(0), 2);
}

static void lock(void) {
  int status;
  do
    status = shs_mutex_lock(&shared.mutex, &(struct shs_wait){.deadline = SHS_FOREVER});
  while (status == -EINTR);
  CHECK_EQUAL(status, 0);
}

static void take_turns(void *parity) {
  int64_t *turn = (int64_t *)shs_storage_data(&shared.tally);
  for (int i = 0; i < EACH; i++) {
    lock();
    while (*turn % 2 != *(const int *)parity) {
      uint64_t serial = shs_condition_serial(&shared.condition);
      struct shs_wait wait = {.deadline = SHS_FOREVER};
      CHECK_EQUAL(shs_mutex_unlock(&shared.mutex), 0);
      while (shs_condition_await(&shared.condition, serial, &wait) == -EINTR) {
      }
      lock();
    }
    ++*turn;
    shs_condition_signal(&shared.condition);
    CHECK_EQUAL(shs_mutex_unlock(&shared.mutex), 0);
  }
}

TEST(two_processes_take_turns_by_a_condition) {
  set_up(1);
  pid_t child = check_fork(take_turns, &(int){1});
  take_turns(&(int){0});
  CHECK_EQUAL(check_wait(child), 0);
  CHECK_EQUAL(shs_atomic_load(&shared.tally, 0), 2 * EACH);
}
