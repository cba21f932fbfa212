#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "check.h"
#include "core/error.h"
#include "core/heap.h"
#include "core/heap/internal.h"
#include "core/kinds.h"
#include "os/beacon.h"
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
  for (uint32_t i = 1; i < heap->holds.capacity; i++)
    CHECK_EQUAL(hold_at(heap, i)->word, 0);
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
  /* A beacon outlasts its process while anyone is reading that one's entries in /proc. */
  while (measure().processes > 1)
    shs_os_yield();
  shs_heap_trim();
  check_every_extent_is_free(shs_heap_first());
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
  for (size_t i = 0; i < sizeof seats / sizeof *seats; i++) {
    CHECK_EQUAL(shs_heap_claim_seat(block_memory(block)->heap, &seats[i]), 0);
    CHECK_EQUAL(shs_os_beacon_keep(seats[i].beacon_fd, &seats[i].keeper), 0);
    seats[i].beacon_fd = -1;
  }
  CHECK_EQUAL(shs_heap_expect_fork(), -EUSERS);
  CHECK_EQUAL(check_wait(check_fork(expect_no_seat, block)), 0);
  shs_memory_release(block);
  CHECK_EQUAL(measure().live_bytes, 100);
  for (size_t i = 0; i < sizeof seats / sizeof *seats; i++)
    shs_heap_leave_seat(&seats[i]);
  CHECK_EQUAL(check_wait(check_fork(die_with_blocks, NULL)), -SIGKILL);
  CHECK_EQUAL(measure().processes, 1);
}
