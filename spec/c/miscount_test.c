/* Holds that change without their record's lock. Each test plays one order of steps that
 * spec/models/heap.pml finds when the matching mistake is planted. */
#include "check.h"
#include "core/heap.h"
#include "core/heap/internal.h"

struct message {
  uint32_t index;
  uint64_t word;
};

static struct shs_memory *new_block(void) {
  struct shs_memory *memory = NULL;
  CHECK_EQUAL(shs_heap_alloc(100, true, &memory), 0);
  return memory;
}

static uint32_t number_of(const struct shs_memory *memory) {
  return block_memory(memory)->block;
}

static uint64_t own_word(const struct shs_memory *memory) {
  return hold_word(number_of(memory), HOLD_MESSAGE, shs_heaps->seat.number);
}

static struct message add_unlocked(uint64_t word) {
  int index = shs_heap_add_message_hold_unlocked(shs_heaps, word, 0);
  CHECK(index > 0);
  return (struct message){(uint32_t)index, word_of(message_hold_at(shs_heaps, (uint32_t)index))};
}

static void erase_unlocked(struct message message) {
  (void)shs_heap_change_message_hold_unlocked(shs_heaps, message.index, message.word, 0, 0);
}

TEST(dropping_a_hold_whose_sender_died_before_marking_it_keeps_the_others_counted) {
  struct shs_memory *block = new_block(), *queue = new_block();
  shs_process_lock();
  struct message message = add_unlocked(hold_word(number_of(block), HOLD_QUEUED, number_of(queue)));
  record_at(shs_heaps, number_of(block))->owner &= (uint16_t)~RECORD_MISCOUNTED;
  shs_process_unlock();
  CHECK_EQUAL(shs_heap_drop_queued(queue, 0), 0);
  CHECK_EQUAL(word_of(message_hold_at(shs_heaps, message.index)), 0);
  CHECK_EQUAL(shs_heap_holds(block), 1);
}

TEST(the_owner_of_a_lock_spares_an_entry_that_was_erased_and_reused_meanwhile) {
  struct shs_memory *block = new_block(), *other = new_block();
  shs_process_lock();
  struct message seen = add_unlocked(own_word(block)), reused;
  struct record *record = shs_heap_lock_record(shs_heaps, number_of(block));
  erase_unlocked(seen);
  while ((reused = add_unlocked(own_word(other))).index != seen.index)
    erase_unlocked(reused);
  shs_heap_remove_message_hold(shs_heaps, seen.index, seen.word);
  shs_heap_change_message_hold(shs_heaps, seen.index, seen.word, own_word(block), 0);
  shs_heap_unlock_record(record);
  shs_process_unlock();
  CHECK_EQUAL(shs_heap_holds(block), 1);
  CHECK_EQUAL(shs_heap_holds(other), 2);
}

/* The first lock stands for any process that recounts and does not settle. */
static void erase_and_die(void *argument) {
  const struct message *message = argument;
  shs_process_lock();
  erase_unlocked(*message);
  shs_heap_unlock_record(shs_heap_lock_record(shs_heaps, hold_block(message->word)));
  shs_process_unlock();
  new_block();
  check_kill_self();
}

TEST(a_block_comes_back_when_the_process_that_erased_its_last_hold_dies) {
  /* A child is given a seat only if its parent has some block. */
  struct shs_memory *kept = new_block(), *block = new_block();
  shs_process_lock();
  struct message message = add_unlocked(own_word(block));
  shs_process_unlock();
  shs_memory_release(block);
  CHECK_EQUAL(check_wait(check_fork(erase_and_die, &message)), CHECK_KILLED);
  struct shs_heap_stats stats;
  do
    CHECK_EQUAL(shs_heap_stats(&stats), 0);
  while (stats.processes > 1);
  CHECK_EQUAL(stats.live_blocks, 1);
  shs_memory_release(kept);
}
