/* Reading queues, filling cells and waking their readers: what every side of a pool does. */
#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"
#include "ipc/pool/shared.h"
#include "os/notifier.h"
#include "os/probe.h"

struct shs_os_handle shs_pool_notifier;

/* The caller advances the head before it frees a segment. So if the next segment has been freed,
 * this reader has fallen behind, and can go on from the head. */
__attribute__((noinline)) static bool enter_next_segment(struct cursor *cursor,
                                                         enum shs_priority priority) {
  _Atomic uint64_t *head = &heads_of(control_in(cursor->control), cursor->worker)[priority];
  struct place *place = &cursor->places[priority];
  uint64_t id = place->segment != NULL ? segment_in(place->segment)->next : *head;
  if (id == 0)
    return false;
  struct shs_memory *next = NULL;
  int status;
  while ((status = shs_heap_open_block(cursor->control, id, &next)) == -ESTALE && *head != id)
    id = *head;
  if (status < 0) {
    cursor->is_stuck = true;
    return false;
  }
  shs_memory_release(place->segment);
  *place = (struct place){.segment = next};
  return true;
}

static inline struct cell *peek_at(struct cursor *cursor, enum shs_priority priority) {
  for (struct place *place = &cursor->places[priority];;) {
    if (place->segment == NULL || place->index == segment_in(place->segment)->capacity) {
      if (!enter_next_segment(cursor, priority))
        return NULL;
    }
    struct segment *segment = segment_in(place->segment);
    struct cell *cell = &segment->cells[place->index];
    enum cell_state state = cell_state(cell->word);
    if (state == CELL_EMPTY || state == CELL_QUEUED)
      return state == CELL_QUEUED ? cell : NULL;
    uint32_t hint = atomic_load_explicit(&segment->first_unclaimed, memory_order_relaxed);
    place->index = hint > place->index ? hint : place->index + 1;
  }
}

struct cell *shs_cursor_peek_at(struct cursor *cursor, enum shs_priority priority) {
  return peek_at(cursor, priority);
}

/* The queues are read from low priority to high. Any higher job that was queued before the chosen
 * one is then seen. */
struct cell *shs_cursor_peek(struct cursor *cursor) {
  const _Atomic uint64_t *heads = heads_of(control_in(cursor->control), cursor->worker);
  struct cell *best = NULL;
  cursor->is_stuck = false;
#pragma GCC unroll 4
  for (enum shs_priority priority = SHS_LOW; priority < SHS_PRIORITIES; priority++) {
    struct cell *cell = heads[priority] != 0 ? peek_at(cursor, priority) : NULL;
    if (cell != NULL) {
      best = cell;
      cursor->priority = priority;
    }
  }
  return best;
}

bool shs_cursor_claim(struct cursor *cursor, struct cell *cell, uint32_t worker) {
  struct worker_info *info = info_of(control_in(cursor->control), worker);
  struct place *place = &cursor->places[cursor->priority];
  SHS_ASSERT(cell == &segment_in(place->segment)->cells[place->index]);
  atomic_store_explicit(&info->segment, shs_heap_block_id(place->segment), memory_order_release);
  atomic_store_explicit(&info->cell, place->index, memory_order_release);
  SHS_STEP("pool.claim_announced");
  uint32_t queued = cell_word(CELL_QUEUED, 0);
  if (!atomic_compare_exchange_strong(&cell->word, &queued, cell_word(CELL_RUNNING, worker)))
    return false;
  SHS_STEP("pool.job_claimed");
  atomic_store_explicit(&segment_in(place->segment)->first_unclaimed, ++place->index,
                        memory_order_relaxed);
  return true;
}

int shs_payload_make(struct payload *payload, const struct shs_outgoing *message, size_t room,
                     const struct shs_custody *custody) {
  payload->bytes = message->bytes;
  payload->length = message->length;
  payload->flags = message->memory_count > 0 ? CELL_HAS_MEMORIES : 0;
  payload->block = NULL;
  if (message->length <= room)
    return 0;
  struct shs_memory *block = NULL;
  int status = shs_heap_alloc_beside(custody->queue, message->length, &block);
  if (status < 0)
    return status;
  memcpy(block->base, message->bytes, message->length);
  struct shs_writer reference = shs_writer_on(payload->reference, sizeof payload->reference);
  status = shs_reference_write(block, custody, &reference);
  if (status < 0) {
    shs_memory_release(block);
    return status;
  }
  payload->bytes = payload->reference;
  payload->length = (size_t)(reference.at - (uint8_t *)payload->reference);
  payload->flags |= CELL_SPILLED;
  payload->block = block;
  return 0;
}

static size_t message_offset(const struct cell *cell) {
  return cell->flags & CELL_HAS_TERMS ? sizeof(struct terms) : 0;
}

void shs_cell_write(struct cell *cell, const struct terms *terms, const struct payload *payload) {
  cell->flags = payload->flags | (terms != NULL ? CELL_HAS_TERMS : 0);
  SHS_ASSERT(message_offset(cell) + payload->length <= sizeof cell->bytes);
  cell->length = (uint16_t)payload->length;
  if (terms != NULL)
    memcpy(cell->bytes, terms, sizeof *terms);
  if (payload->length > 0)
    memcpy(cell->bytes + message_offset(cell), payload->bytes, payload->length);
}

void shs_cell_write_text(struct cell *cell, enum shs_outcome outcome, const char *text) {
  cell->flags = 0;
  cell->outcome = (uint8_t)outcome;
  cell->length = (uint16_t)strnlen(text, sizeof cell->bytes);
  memcpy(cell->bytes, text, cell->length);
}

int shs_cell_read(const struct cell *cell, struct shs_incoming *message) {
  const char *bytes = cell->bytes + message_offset(cell);
  if (!(cell->flags & CELL_SPILLED)) {
    shs_incoming_init(message, bytes, cell->length);
    return 0;
  }
  struct shs_memory *block = NULL;
  int status = shs_reference_resolve(bytes, cell->length, NULL, &block);
  shs_incoming_init(message, status == 0 ? block->base : NULL, status == 0 ? block->bytes : 0);
  message->block = status == 0 ? block : NULL;
  return status;
}

void shs_pool_notify_worker(struct control *control, uint32_t worker) {
  info_of(control, worker)->wake_count++;
  shs_os_wake(&info_of(control, worker)->wake_count, 1);
}

void shs_pool_wake_worker(struct control *control, uint32_t worker) {
  set_remove(&control->asleep, worker);
  SHS_STEP("pool.sleeper_chosen");
  shs_pool_notify_worker(control, worker);
}

/* If this process dies between clearing a flag and its system call, the supervisor makes it. */
void shs_pool_wake_caller(struct control *control) {
  if (control->notifier_armed && atomic_exchange(&control->notifier_armed, false)) {
    SHS_STEP("pool.notifier_disarmed");
    shs_os_notifier_set(shs_pool_notifier);
    control->notifier_was_set = true;
  }
  if (control->caller_sleeps && atomic_exchange(&control->caller_sleeps, false)) {
    SHS_STEP("pool.caller_flag_cleared");
    shs_os_wake(&control->caller_sleeps, 1);
  }
}
