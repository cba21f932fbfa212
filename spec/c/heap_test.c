#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "check.h"
#include "core/base/error.h"
#include "core/heap.h"
#include "core/heap/internal.h"
#include "core/memory/kinds.h"
#include "os/system.h"

enum { SLOTS = 256, TURNS = 20000, CONTENDERS = 3 };
static const size_t MIB = (size_t)1 << 20;

struct reference {
  uint8_t bytes[128];
  size_t length;
};

static struct shs_memory *new_block(size_t bytes) {
  struct shs_memory *memory = NULL;
  CHECK_EQUAL(shs_heap_alloc(bytes, true, &memory), 0);
  return memory;
}

static struct shs_heap_stats measure(void) {
  struct shs_heap_stats stats;
  CHECK_EQUAL(shs_heap_stats(&stats), 0);
  return stats;
}

static struct reference refer(struct shs_memory *memory, struct shs_custody custody) {
  struct reference reference;
  struct shs_writer writer = shs_writer_on(reference.bytes, sizeof reference.bytes);
  CHECK_EQUAL(shs_reference_write(memory, &custody, &writer), 0);
  reference.length = (size_t)(writer.at - reference.bytes);
  return reference;
}

static int resolve(const struct reference *reference, struct shs_memory **memory) {
  return shs_reference_resolve(reference->bytes, reference->length, NULL, memory);
}

static bool is_filled_with(const struct shs_memory *memory, char byte) {
  return memory->bytes == 0 || (memory->base[0] == byte &&
                                memcmp(memory->base, memory->base + 1, memory->bytes - 1) == 0);
}

/* Overlapping blocks would spoil each other's bytes. */
static void churn(void *seed) {
  struct shs_memory *blocks[SLOTS] = {0};
  for (int turn = 0; turn < TURNS + SLOTS; turn++) {
    int slot = turn < TURNS ? rand_r(seed) % SLOTS : turn - TURNS;
    CHECK(blocks[slot] == NULL || is_filled_with(blocks[slot], (char)(slot | 1)));
    shs_memory_release(blocks[slot]);
    if (turn >= TURNS)
      continue;
    blocks[slot] = new_block((size_t)rand_r(seed) % ((size_t)2 << rand_r(seed) % 19));
    CHECK((uintptr_t)blocks[slot]->base % 64 == 0 && is_filled_with(blocks[slot], 0));
    memset(blocks[slot]->base, slot | 1, blocks[slot]->bytes);
    if (turn % 1000 == 0)
      shs_heap_trim();
  }
}

TEST(blocks_of_many_processes_never_overlap_and_all_come_back) {
  shs_memory_release(new_block(1));
  unsigned seeds[CONTENDERS] = {1, 2, 3};
  pid_t children[CONTENDERS];
  for (int i = 0; i < CONTENDERS; i++)
    children[i] = check_fork(churn, &seeds[i]);
  for (int i = 0; i < CONTENDERS; i++)
    CHECK_EQUAL(check_wait(children[i]), 0);
  shs_heap_trim();
  CHECK_EQUAL(measure().live_blocks, 0);
  CHECK_EQUAL(measure().cached_bytes, 0);
}

TEST(small_blocks_freed_make_room_for_one_of_the_whole_limit) {
  setenv("SHSTORE_HEAP_LIMIT", "8388608", 1);
  static struct shs_memory *blocks[8192];
  struct shs_memory *extra = NULL;
  for (int i = 0; i < 8192; i++)
    blocks[i] = new_block(1024);
  CHECK_EQUAL(shs_heap_alloc(1, false, &extra), -ENOMEM);
  for (int i = 0; i < 8192; i++)
    shs_memory_release(blocks[i]);
  shs_memory_release(new_block(8 * MIB));
}

TEST(a_messages_hold_works_once) {
  struct shs_memory *memory = new_block(100);
  struct reference first = refer(memory, (struct shs_custody){.keeper = SHS_KEEPER_MESSAGE});
  struct reference second = refer(memory, (struct shs_custody){.keeper = SHS_KEEPER_MESSAGE});
  shs_memory_release(memory);
  for (int i = 0; i < 3; i++) {
    CHECK_EQUAL(resolve(&first, &memory), 0);
    shs_memory_release(memory);
  }
  CHECK_EQUAL(resolve(&second, &memory), 0);
  shs_memory_release(memory);
  CHECK_EQUAL(resolve(&second, &memory), -ESTALE);
}

TEST(a_long_chain_of_queues_goes_with_the_first) {
  struct shs_memory *held = new_block(1);
  for (int i = 0; i < 2000; i++) {
    struct shs_memory *queue = new_block(1);
    refer(held, (struct shs_custody){.keeper = SHS_KEEPER_QUEUE, .queue = queue});
    shs_memory_release(held);
    held = queue;
  }
  CHECK_EQUAL(measure().live_blocks, 2001);
  shs_memory_release(held);
  CHECK_EQUAL(measure().live_blocks, 0);
}

static void die_with_blocks(void *argument) {
  (void)argument;
  for (int i = 0; i < 5000; i++)
    new_block(100);
  raise(SIGKILL);
}

TEST(what_a_killed_process_held_comes_back) {
  struct shs_memory *kept = new_block(7);
  CHECK_EQUAL(check_wait(check_fork(die_with_blocks, NULL)), -SIGKILL);
  CHECK_EQUAL(measure().live_bytes, 7);
  CHECK_EQUAL(shs_heap_holds(kept), 1);
  shs_memory_release(kept);
}

TEST(a_block_is_found_when_the_warm_lists_are_full_of_smaller_ones) {
  enum { BLOCKS = 63, BYTES = 70000 };
  struct shs_memory *blocks[BLOCKS];
  for (int i = 0; i < BLOCKS; i++)
    blocks[i] = new_block(BYTES);
  for (int i = 0; i < BLOCKS; i += 3)
    shs_memory_release(blocks[i]);
  struct heap_header *header = block_memory(blocks[1])->heap->header;
  header->warm_limit = header->totals.warm;
  CHECK(is_filled_with(new_block(200000), 0));
  CHECK(header->totals.warm <= header->warm_limit);
}

/* It touches little data, so that a kill nearly always finds it inside the heap's own code. */
static void churn_for_ever(void *seed) {
  struct shs_memory *blocks[SLOTS] = {0}, *queue = new_block(1);
  int marks[SLOTS];
  for (;;) {
    int slot = rand_r(seed) % SLOTS, mark = rand_r(seed);
    struct shs_memory **block = &blocks[slot];
    CHECK(*block == NULL || memcmp((*block)->base, &marks[slot], sizeof mark) == 0);
    shs_memory_release(*block);
    CHECK_EQUAL(shs_heap_alloc(sizeof mark + (size_t)(mark % (1 << slot % 18)), false, block), 0);
    memcpy((*block)->base, &mark, sizeof mark);
    marks[slot] = mark;
    if (slot % 4 == 0)
      refer(*block, (struct shs_custody){.keeper = SHS_KEEPER_QUEUE, .queue = queue});
    if (slot == 1) {
      shs_memory_release(queue);
      queue = new_block(1);
    } else if (slot == 2) {
      shs_heap_sweep();
    } else if (mark % 2000 == 0) {
      shs_heap_trim();
    }
  }
}

static void check_every_extent_is_free(const struct heap *heap) {
  const struct totals *totals = &heap->header->totals;
  uint64_t warm = 0, end = UINT64_MAX;
  for (uint32_t index = totals->last; index != 0; index = record_at(heap, index)->extent.before) {
    const struct record *record = record_at(heap, index);
    CHECK(state_of(record) == RECORD_WARM || state_of(record) == RECORD_COLD);
    CHECK(record->extent.offset + record->extent.size <= end);
    CHECK_EQUAL(record_at(heap, record->extent.next)->extent.previous, index);
    warm += state_of(record) == RECORD_WARM ? record->extent.size : 0;
    end = record->extent.offset;
  }
  CHECK_EQUAL(totals->warm, warm);
  CHECK_EQUAL(totals->taken, 0);
  CHECK_EQUAL(own_seat(heap)->owned_count, 0);
  for (uint32_t i = 1; i < capacity(heap, MESSAGE_HOLDS); i++)
    CHECK_EQUAL(message_hold_at(heap, i)->word, 0);
  for (uint32_t i = 0; i < capacity(heap, HOLD_PAGES); i++) {
    const struct hold_page *page = table_entry(heap, HOLD_PAGES, i);
    CHECK(page->seat == 0 || page->seat == heap->seat.number);
    for (uint32_t place = 0; place < HOLDS_PER_PAGE; place++)
      CHECK_EQUAL(page->blocks[place], 0);
  }
}

TEST(the_lists_are_whole_after_kills_at_any_instruction) {
  check_needs_real_kernel("qemu-user has no robust futex lists");
  enum { KILLS = 300 };
  shs_memory_release(new_block(1));
  unsigned seed = (unsigned)shs_os_random();
  pid_t children[CONTENDERS] = {0};
  for (int turn = 0; turn < KILLS + CONTENDERS; turn++) {
    pid_t *child = &children[turn % CONTENDERS];
    if (*child != 0) {
      (void)shs_os_sleep_until(shs_os_now() + rand_r(&seed) % SHS_MILLISECOND);
      kill(*child, SIGKILL);
      CHECK_EQUAL(check_wait(*child), -SIGKILL);
    }
    if (turn < KILLS)
      *child = check_fork(churn_for_ever, &seed);
  }
  /* A liveness lock outlasts its process while anyone is reading that one's entries in /proc. */
  while (measure().processes > 1)
    shs_os_yield();
  shs_heap_trim();
  check_every_extent_is_free(shs_heaps);
}

static uint32_t count_groups_in_use(const struct heap *heap) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < capacity(heap, MESSAGE_HOLDS) / MESSAGE_HOLDS_PER_GROUP; i++)
    count += ((const struct message_group *)table_entry(heap, MESSAGE_GROUPS, i))->owners != 0;
  return count;
}

TEST(a_queue_drops_its_own_messages_among_many_of_anothers) {
  enum { MESSAGES = 3000 };
  struct shs_memory *queues[2] = {new_block(1), new_block(1)};
  for (uint32_t i = 0; i < 2 * MESSAGES; i++) {
    struct shs_memory *held = new_block(1 + i % 2);
    refer(held, (struct shs_custody){.keeper = SHS_KEEPER_QUEUE, .queue = queues[i % 2], .tag = i});
    shs_memory_release(held);
  }
  CHECK_EQUAL(shs_heap_drop_queued(queues[0], 1), 0);
  CHECK_EQUAL(shs_heap_drop_queued(queues[1], 1), 0);
  CHECK_EQUAL(measure().live_bytes, 2 + MESSAGES * 3 - 2);
  shs_memory_release(queues[1]);
  CHECK_EQUAL(measure().live_bytes, 1 + MESSAGES);
  shs_memory_release(queues[0]);
  CHECK_EQUAL(measure().live_bytes, 0);
  /* Later searches pass over all but the group that this process still has. */
  CHECK_EQUAL(count_groups_in_use(shs_heaps), 1);
}

TEST(a_memory_on_loan_is_referred_to_with_no_hold) {
  struct shs_memory *lent = new_block(1), *other = new_block(1), *opened = NULL;
  struct shs_custody custody = {.keeper = SHS_KEEPER_MESSAGE, .loan = shs_memory_new_loan()};
  lent->loan = custody.loan;
  struct reference references[] = {refer(lent, custody), refer(other, custody)};
  CHECK_EQUAL(shs_heap_holds(lent), 1);
  CHECK_EQUAL(shs_heap_holds(other), 2);
  CHECK_EQUAL(resolve(&references[0], &opened), 0);
  CHECK(opened == lent);
  shs_memory_release(opened);
  shs_reference_discard(references[1].bytes, references[1].length);
  shs_memory_release(lent);
  shs_memory_release(other);
  CHECK_EQUAL(measure().live_blocks, 0);
}

enum { INHERITED = 700 };

static void release_every_other(void *blocks) {
  for (int i = 0; i < INHERITED; i += 2)
    shs_memory_release(((struct shs_memory **)blocks)[i]);
  for (int i = 1; i < INHERITED; i += 2)
    CHECK_EQUAL(shs_heap_holds(((struct shs_memory **)blocks)[i]), 2);
  for (int i = 0; i < INHERITED; i++)
    new_block(1);
}

TEST(a_child_has_holds_of_its_own_on_several_pages) {
  struct shs_memory *blocks[INHERITED], *gone[INHERITED];
  for (int i = 0; i < INHERITED; i++)
    gone[i] = new_block(1);
  for (int i = 0; i < INHERITED; i++)
    blocks[i] = new_block(1);
  for (int i = 0; i < INHERITED; i++)
    shs_memory_release(gone[i]);
  CHECK_EQUAL(check_wait(check_fork(release_every_other, blocks)), 0);
  CHECK_EQUAL(measure().live_blocks, INHERITED);
  for (int i = 0; i < INHERITED; i++)
    shs_memory_release(blocks[i]);
  CHECK_EQUAL(measure().live_blocks, 0);
}

/* What the processes of one test tell each other, in a block that they all have. */
struct board {
  _Atomic uint64_t id;
  _Atomic bool may_end;
};

static void await(_Atomic bool *flag) {
  while (!*flag)
    shs_os_yield();
}

static void await_processes(uint32_t count) {
  while (measure().processes > count)
    shs_os_yield();
}

static void borrow(void *board) {
  await(&((struct board *)board)->may_end);
}

/* It leaves a child that has the block only through this process's hold. */
static void lend_and_leave(void *board) {
  struct shs_memory *lent = new_block(1000);
  ((struct board *)board)->id = shs_heap_block_id(lent);
  shs_heap_lend();
  (void)check_fork(borrow, board);
  CHECK_EQUAL(record_at(shs_heaps, block_memory(lent)->block)->holds, 1);
  CHECK(shs_heap_holds(lent) > 1);
  shs_memory_release(lent);
  shs_memory_release(new_block(1000));
}

TEST(what_was_lent_lasts_as_long_as_any_borrower) {
  check_needs_real_kernel("qemu-user ignores MADV_DONTFORK, so a child keeps its parent alive");
  struct shs_memory *memory = new_block(sizeof(struct board)), *opened = NULL;
  struct board *board = (struct board *)memory->base;
  CHECK_EQUAL(check_wait(check_fork(lend_and_leave, board)), 0);
  await_processes(2);
  CHECK_EQUAL(shs_heap_open_block(memory, board->id, &opened), 0);
  shs_memory_release(opened);
  board->may_end = true;
  await_processes(1);
  CHECK_EQUAL(measure().live_bytes, sizeof(struct board));
}

struct obstruction {
  struct shs_memory *block;
  _Atomic bool is_locked, may_end;
};

/* Stands for a process that was stopped with a record's lock and the allocator's. */
static void obstruct(void *argument) {
  struct obstruction *obstruction = argument;
  const struct block_memory *state = block_memory(obstruction->block);
  shs_process_lock();
  struct record *record = shs_heap_lock_record(state->heap, state->block);
  CHECK_EQUAL(shs_heap_lock_allocator(state->heap), 0);
  obstruction->is_locked = true;
  await(&obstruction->may_end);
  shs_heap_unlock_allocator(state->heap);
  shs_heap_unlock_record(record);
  shs_process_unlock();
}

static void drop_other_hold_and_obstruct(void *argument) {
  struct shs_memory **blocks = argument;
  shs_memory_release(blocks[1]);
  obstruct(blocks[0]->base);
}

TEST(an_impatient_thread_leaves_what_is_locked_to_a_later_sweep) {
  struct shs_memory *blocks[] = {new_block(sizeof(struct obstruction)), new_block(MIB)};
  struct obstruction *obstruction = (struct obstruction *)blocks[0]->base;
  struct shs_memory *locked = obstruction->block = new_block(100), *opened = NULL;
  uint64_t id = shs_heap_block_id(locked);
  pid_t child = check_fork(drop_other_hold_and_obstruct, blocks);
  await(&obstruction->is_locked);

  CHECK_EQUAL(shs_heap_set_lock_timeout(SHS_MILLISECOND), SHS_FOREVER);
  CHECK_EQUAL(shs_heap_expect_fork(), -EAGAIN);
  shs_heap_cancel_fork();
  shs_memory_release(locked);
  shs_memory_release(blocks[1]);
  CHECK_EQUAL(shs_heap_open_block(blocks[0], id, &opened), -EAGAIN);
  CHECK(!shs_heap_sweep());

  obstruction->may_end = true;
  CHECK_EQUAL(check_wait(child), 0);
  await_processes(1);
  CHECK(shs_heap_sweep());
  shs_memory_release(blocks[0]);
  shs_heap_trim();
  check_every_extent_is_free(shs_heaps);
}

static void receive_and_release(void *reference) {
  struct shs_memory *memory = NULL;
  CHECK_EQUAL(resolve(reference, &memory), 0);
  shs_memory_release(memory);
}

TEST(a_sender_takes_back_the_small_block_that_its_receiver_freed) {
  struct shs_memory *memory = new_block(4096);
  const char *base = memory->base;
  struct reference reference = refer(memory, (struct shs_custody){.keeper = SHS_KEEPER_MESSAGE});
  shs_memory_release(memory);
  CHECK_EQUAL(check_wait(check_fork(receive_and_release, &reference)), 0);
  CHECK(new_block(4096)->base == base);
}

TEST(a_fragmented_heap_names_its_gaps_and_still_fills_them) {
  setenv("SHSTORE_HEAP_LIMIT", "8388608", 1);
  static struct shs_memory *blocks[8192 * 2];
  struct shs_memory *extra = NULL;
  for (int i = 0; i < 8192 * 2; i++)
    blocks[i] = new_block(512);
  for (int i = 0; i < 8192 * 2; i++)
    if ((uintptr_t)blocks[i]->base % 4096 != 0)
      shs_memory_release(blocks[i]);
  CHECK_EQUAL(shs_heap_alloc(8192, false, &extra), -ENOMEM);
  CHECK(strstr(shs_error_message(), "uses 1048576 of its limit of 8388608") != NULL);
  CHECK(strstr(shs_error_message(), "another 7340032 are in gaps between live storages") != NULL);
  shs_memory_release(new_block(3584));
}

static void expect_no_seat(void *block) {
  struct shs_memory *memory = NULL;
  CHECK_EQUAL(shs_heap_alloc(1, false, &memory), -EUSERS);
  CHECK(strstr(shs_error_message(), "limit of 4094 processes") != NULL);
  CHECK(is_filled_with(block, 7));
  shs_memory_release(block);
}

/* Each seat that is claimed here stands for a process, at a fraction of the cost. */
TEST(a_process_past_the_last_seat_is_refused_and_keeps_what_it_inherited) {
  static struct claimed_seat seats[HEAP_SEATS - 3];
  struct shs_memory *block = new_block(100);
  memset(block->base, 7, block->bytes);
  shs_process_lock();
  for (size_t i = 0; i < sizeof seats / sizeof *seats; i++) {
    CHECK_EQUAL(shs_heap_claim_seat(block_memory(block)->heap, &seats[i]), 0);
    CHECK_EQUAL(shs_os_liveness_bind(&seats[i].liveness), 0);
  }
  shs_process_unlock();
  CHECK_EQUAL(shs_heap_expect_fork(), -EUSERS);
  CHECK_EQUAL(check_wait(check_fork(expect_no_seat, block)), 0);
  shs_memory_release(block);
  CHECK_EQUAL(measure().live_bytes, 100);
  for (size_t i = 0; i < sizeof seats / sizeof *seats; i++)
    shs_heap_leave_seat(&seats[i]);
  CHECK_EQUAL(check_wait(check_fork(die_with_blocks, NULL)), -SIGKILL);
  CHECK_EQUAL(measure().processes, 1);
}

static void settle_without_locking(void *block) {
  CHECK_EQUAL(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), 0);
  shs_heap_settle(block_memory(block)->heap, block_memory(block)->block);
}

TEST(a_missing_lock_aborts_only_a_build_with_assertions) {
  struct shs_memory *block = new_block(100);
  CHECK_EQUAL(check_wait(check_fork(settle_without_locking, block)),
              SHSTORE_ASSERTIONS ? -SIGABRT : 0);
  shs_memory_release(block);
}
