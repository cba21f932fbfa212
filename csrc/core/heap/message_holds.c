/* The holds of messages. A sender adds them to a group that it has to itself. They then change
 * owners where they are, so each group has a filter of the owners that it may contain.
 *
 * A sender does not wait for a stopped process that has a record's lock. It adds or erases the hold
 * all the same, and marks the record as miscounted. A count that is too low is safe until then,
 * since it includes the sender's own hold, and dropping that takes the lock. A search can find
 * the new hold before the mark is set, so removing such a hold recounts instead of subtracting. */
#include "core/heap/internal.h"
#include "os/probe.h"

/* A group is worth using while this many of its holds are free. */
#define LEAST_FREE (MESSAGE_HOLDS_PER_GROUP / 4)
/* The step between successive holds. It puts them in different cache lines, since a receiver is
 * about to write to the previous one. It is odd, so it reaches every entry of a group. */
#define STRIDE 5

static bool is_by_seat(enum hold_kind kind) {
  return kind == HOLD_IN_PROCESS || kind == HOLD_MESSAGE;
}

/* A seat is hashed by its occupant, so that a search for a later process in the same seat does not
 * match the groups of an earlier one. */
static uint64_t filter_bits(const struct heap *heap, enum hold_kind kind, uint32_t owner) {
  uint64_t name = (uint64_t)kind << 32 | owner;
  if (is_by_seat(kind))
    name = atomic_load_explicit(&heap->header->seats[owner].occupant, memory_order_relaxed);
  uint64_t hash = name * UINT64_C(0x9e3779b97f4a7c15);
  return UINT64_C(1) << (hash >> 59) | UINT64_C(1) << (32 + ((hash >> 54) & 31));
}

static uint32_t count_free(const struct heap *heap, uint32_t group) {
  const struct message_hold *holds = holds_of(heap, group);
  uint32_t count = 0;
  for (uint32_t i = 0; i < MESSAGE_HOLDS_PER_GROUP; i++)
    count += word_of(&holds[i]) == 0;
  return count;
}

/* Takes a group that no process has, and gives how many of its holds are free; else -1. */
static int claim_group(struct heap *heap, uint32_t number) {
  struct message_group *group = group_at(heap, number);
  uint32_t nobody = 0;
  if (atomic_load_explicit(&group->seat, memory_order_relaxed) != 0 ||
      !atomic_compare_exchange_strong(&group->seat, &nobody, heap->seat.number))
    return -1;
  SHS_STEP("heap.group_claimed");
  uint32_t free_count = group->owners == 0 ? MESSAGE_HOLDS_PER_GROUP : count_free(heap, number);
  if (free_count == MESSAGE_HOLDS_PER_GROUP)
    group->owners = 0;
  return (int)free_count;
}

static void free_group(struct heap *heap, uint32_t number) {
  atomic_store_explicit(&group_at(heap, number)->seat, 0, memory_order_release);
}

/* Doubles the table, unless another process just did. */
static int grow(struct heap *heap) {
  uint32_t groups = group_count(heap);
  int status = shs_heap_lock_allocator(heap);
  if (status < 0)
    return status;
  if (group_count(heap) == groups && capacity(heap, MESSAGE_GROUPS) <= groups)
    status = shs_heap_grow_table(heap, MESSAGE_GROUPS);
  if (group_count(heap) == groups && status == 0)
    status = shs_heap_grow_table(heap, MESSAGE_HOLDS);
  shs_heap_unlock_allocator(heap);
  heap->header->next_message_group = groups;
  return status;
}

__attribute__((noinline)) static int change_group(struct heap *heap) {
  if (heap->group.number != 0)
    free_group(heap, heap->group.number - 1);
  heap->group = (struct own_group){0};
  int status = 0;
  for (; status == 0; status = grow(heap)) {
    uint32_t groups = group_count(heap), first = heap->header->next_message_group;
    for (uint32_t i = 0; i < groups; i++) {
      uint32_t number = (first + i) & (groups - 1);
      int free_count = claim_group(heap, number);
      if (free_count > LEAST_FREE) {
        heap->header->next_message_group = number;
        heap->group.number = number + 1;
        return 0;
      }
      if (free_count >= 0)
        free_group(heap, number);
    }
  }
  return status;
}

static uint32_t next_candidate(const struct own_group *group) {
  return (group->number - 1) * MESSAGE_HOLDS_PER_GROUP +
         group->tries * STRIDE % MESSAGE_HOLDS_PER_GROUP;
}

/* Cycles through this process's group, and moves to another when a whole pass finds too few free
 * entries. Hold 0 is never used. */
static int find_free(struct heap *heap) {
  struct own_group *group = &heap->group;
  for (;;) {
    if (group->tries == MESSAGE_HOLDS_PER_GROUP && group->finds >= LEAST_FREE)
      group->tries = group->finds = 0;
    if (group->number == 0 || group->tries == MESSAGE_HOLDS_PER_GROUP) {
      int status = change_group(heap);
      if (status < 0)
        return status;
    }
    uint32_t index = next_candidate(group);
    group->tries++;
    if (index != 0 && word_of(message_hold_at(heap, index)) == 0) {
      group->finds++;
      prefetch_for_writing(message_hold_at(heap, next_candidate(group)));
      return (int)index;
    }
  }
}

/* Does all that must come before `word` is stored in a hold. */
static void prepare_hold(struct heap *heap, uint32_t index, uint64_t word, uint32_t tag) {
  _Atomic uint64_t *owners = &group_at(heap, index / MESSAGE_HOLDS_PER_GROUP)->owners;
  uint64_t bits = filter_bits(heap, hold_kind(word), hold_owner(word));
  if ((atomic_load_explicit(owners, memory_order_relaxed) & bits) != bits)
    atomic_fetch_or(owners, bits);
  atomic_store_explicit(&message_hold_at(heap, index)->tag, tag, memory_order_relaxed);
  SHS_STEP("heap.hold_tagged");
}

/* False if the hold is no longer `word`. Even the lock's owner can find that. */
static bool replace_word(struct heap *heap, uint32_t index, uint64_t word, uint64_t new_word) {
  if (new_word != 0)
    new_word |= word & HOLD_UNCOUNTED;
  return atomic_compare_exchange_strong(&message_hold_at(heap, index)->word, &word, new_word);
}

void shs_heap_change_message_hold(struct heap *heap, uint32_t index, uint64_t word,
                                  uint64_t new_word, uint32_t tag) {
  SHS_ASSERT(has_record_lock(heap, record_at(heap, hold_block(word))));
  prepare_hold(heap, index, new_word, tag);
  (void)replace_word(heap, index, word, new_word);
}

int shs_heap_add_message_hold(struct heap *heap, struct record *record, uint64_t word,
                              uint32_t tag) {
  SHS_ASSERT(has_record_lock(heap, record) && state_of(record) == RECORD_LIVE);
  int index = find_free(heap);
  if (index < 0)
    return index;
  record->holds++;
  SHS_STEP("heap.message_hold_counted");
  struct message_hold *hold = message_hold_at(heap, (uint32_t)index);
  hold->nonce++;
  prepare_hold(heap, (uint32_t)index, word, tag);
  atomic_store_explicit(&hold->word, word, memory_order_release);
  return index;
}

void shs_heap_remove_message_hold(struct heap *heap, uint32_t index, uint64_t word) {
  struct record *record = record_at(heap, hold_block(word));
  SHS_ASSERT(has_record_lock(heap, record) && record->holds > 0);
  if (!replace_word(heap, index, word, 0))
    return;
  SHS_STEP("heap.message_hold_erased");
  if (word & HOLD_UNCOUNTED)
    shs_heap_recount(heap, record, hold_block(word));
  else
    record->holds--;
}

/* If this process dies before it marks the record, its seat tells a sweep to do so. */
static void begin_miscount(const struct heap *heap, uint32_t block) {
  own_seat(heap)->last_locked = block;
  own_seat(heap)->has_miscounted = true;
}

/* Gives false if the record was marked already. */
static bool end_miscount(const struct heap *heap, uint32_t block) {
  SHS_STEP("heap.miscounted");
  return !(atomic_fetch_or(&record_at(heap, block)->owner, RECORD_MISCOUNTED) & RECORD_MISCOUNTED);
}

int shs_heap_add_message_hold_unlocked(struct heap *heap, uint64_t word, uint32_t tag) {
  int index = find_free(heap);
  if (index < 0)
    return index;
  struct message_hold *hold = message_hold_at(heap, (uint32_t)index);
  hold->nonce++;
  prepare_hold(heap, (uint32_t)index, word, tag);
  begin_miscount(heap, hold_block(word));
  hold->word = word | HOLD_UNCOUNTED;
  (void)end_miscount(heap, hold_block(word));
  return index;
}

/* Whoever marked the record first will settle it, so a long stop piles up no work. */
bool shs_heap_change_message_hold_unlocked(struct heap *heap, uint32_t index, uint64_t word,
                                           uint64_t new_word, uint32_t tag) {
  uint32_t block = hold_block(word);
  if (new_word != 0)
    prepare_hold(heap, index, new_word, tag);
  else
    begin_miscount(heap, block);
  return replace_word(heap, index, word, new_word) && new_word == 0 && end_miscount(heap, block);
}

void shs_heap_free_groups_of(struct heap *heap, const struct seat_set *seats) {
  for (uint32_t group = 0; group < group_count(heap); group++)
    if (has_seat(seats, atomic_load_explicit(&group_at(heap, group)->seat, memory_order_relaxed)))
      free_group(heap, group);
}

static bool is_sought(const struct hold_search *search, const struct message_hold *hold,
                      uint64_t word) {
  return hold_owner(word) == search->owner &&
         (is_by_seat(search->kind) ? is_by_seat(hold_kind(word))
                                   : hold_kind(word) == search->kind) &&
         (search->tag == NULL || hold->tag == *search->tag);
}

/* The hold was seen without its record's lock, so it is read again under it. */
static bool visit(struct heap *heap, const struct hold_search *search, uint32_t index,
                  uint64_t word) {
  if (hold_block(word) >= capacity(heap, RECORDS) && shs_heap_map_tables(heap) < 0)
    return false;
  struct record *record = shs_heap_try_record(heap, hold_block(word));
  if (record == NULL)
    return false;
  const struct message_hold *hold = message_hold_at(heap, index);
  if (word_of(hold) == word && is_sought(search, hold, word))
    search->visit(heap, index, word, search->context);
  else
    shs_heap_unlock_record(record);
  return true;
}

static bool search_group(struct heap *heap, const struct hold_search *search, uint32_t group) {
  const struct message_hold *holds = holds_of(heap, group);
  bool is_done = true;
  for (uint32_t i = 0; i < MESSAGE_HOLDS_PER_GROUP; i++) {
    uint64_t word = word_of(&holds[i]);
    if (word != 0 && is_sought(search, &holds[i], word))
      is_done &= visit(heap, search, group * MESSAGE_HOLDS_PER_GROUP + i, word);
  }
  /* Claiming an empty group clears its filter, which spares later searches. */
  if (claim_group(heap, group) >= 0)
    free_group(heap, group);
  return is_done;
}

/* The first group from `first` on whose filter has these bits, or the number of groups. */
static uint32_t find_group(const struct heap *heap, uint32_t first, uint64_t bits) {
  for (uint32_t number = first, count = group_count(heap); number < count;) {
    uint32_t end = capacity_of(MESSAGE_GROUPS, place_in(MESSAGE_GROUPS, number).chunk + 1);
    end = end < count ? end : count;
    for (const struct message_group *group = group_at(heap, number); number < end;
         number++, group++)
      if ((~atomic_load_explicit(&group->owners, memory_order_relaxed) & bits) == 0)
        return number;
  }
  return group_count(heap);
}

bool shs_heap_search_message_holds(struct heap *heap, const struct hold_search *search) {
  if (shs_heap_map_tables(heap) < 0)
    return false;
  uint64_t bits = filter_bits(heap, search->kind, search->owner);
  bool is_done = true;
  for (uint32_t group = 0; (group = find_group(heap, group, bits)) < group_count(heap); group++)
    is_done &= search_group(heap, search, group);
  return is_done;
}
