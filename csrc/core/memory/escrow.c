#include "core/memory/escrow.h"

#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"
#include "os/probe.h"
#include "os/system.h"

/* A poll stops after finding this many escrows that are still held. Each close polls, so with 2 the
 * queue stays within a small multiple of the escrows that are really held. */
#define POLL_MISSES 2

/* The closed escrows, in the order in which to look at them. The process lock guards the links,
 * and the tokens of open escrows. */
static struct {
  struct shs_escrow *first, **end;
  _Atomic size_t count;
} closed = {NULL, &closed.first, 0};

static const struct shs_custody no_hold = {.keeper = SHS_KEEPER_NONE};

static int write_token(struct shs_memory *block, const struct shs_custody *custody,
                       struct shs_token *token) {
  struct shs_writer writer = shs_writer_on(token->bytes, sizeof token->bytes);
  int status = shs_reference_write(block, custody, &writer);
  token->length = (uint8_t)(writer.at - token->bytes);
  return status;
}

static int open_token(const struct shs_token *token, struct shs_memory **block) {
  if (token->length == 0)
    return -ESTALE;
  return shs_reference_resolve(token->bytes, token->length, NULL, block);
}

/* Opens the escrow's token, or makes another if it has been freed. -EAGAIN if a thread that did
 * the same came first. */
static int try_to_get_token(struct shs_escrow *escrow, struct shs_memory **block) {
  shs_process_lock();
  struct shs_token old = escrow->token, fresh = {0};
  shs_process_unlock();
  int status = open_token(&old, block);
  if (status != -ESTALE)
    return status;
  status = shs_heap_alloc(1, false, block);
  if (status < 0)
    return status;
  status = write_token(*block, &no_hold, &fresh);
  shs_process_lock();
  if (status == 0 && memcmp(&escrow->token, &old, sizeof old) != 0)
    status = -EAGAIN;
  if (status == 0)
    escrow->token = fresh;
  shs_process_unlock();
  if (status < 0)
    shs_memory_release(*block);
  return status;
}

/* Holds the token as a message would. A forked child would inherit an ordinary hold, and so keep
 * the escrow open. */
static int hold_for_handles(struct shs_escrow *escrow, struct shs_memory *block) {
  struct shs_token held;
  int status = write_token(block, &(struct shs_custody){.keeper = SHS_KEEPER_PROCESS}, &held);
  if (status < 0)
    return status;
  int32_t pid = shs_os_pid();
  shs_process_lock();
  bool is_first = escrow->holder != pid;
  if (is_first) {
    escrow->holder = pid;
    escrow->for_handles = held;
  }
  shs_process_unlock();
  if (!is_first)
    shs_reference_discard(held.bytes, held.length);
  return 0;
}

int shs_escrow_token(struct shs_escrow *escrow, struct shs_memory **token) {
  int status;
  do
    status = try_to_get_token(escrow, token);
  while (status == -EAGAIN);
  return status;
}

int shs_escrow_forward(struct shs_memory *token, const struct shs_custody *custody,
                       struct shs_writer *reference) {
  struct shs_token held;
  int status = write_token(token, custody, &held);
  if (status == 0)
    shs_put(reference, &held, 1 + (size_t)held.length);
  return status;
}

int shs_escrow_refer(struct shs_escrow *escrow, const struct shs_custody *custody,
                     struct shs_writer *reference) {
  shs_escrow_poll();
  struct shs_memory *block = NULL;
  int status = shs_escrow_token(escrow, &block);
  if (status < 0)
    return status;
  SHS_STEP("escrow.token_made");
  if (custody->keeper == SHS_KEEPER_NONE)
    status = hold_for_handles(escrow, block);
  if (status == 0)
    status = shs_escrow_forward(block, custody, reference);
  SHS_STEP("escrow.token_held");
  shs_memory_release(block);
  return status;
}

/* Only heap references are read, so that untrusted bytes cannot nest one escrow in another. */
static bool read_token(struct shs_reader *reference, struct shs_token *token) {
  shs_get(reference, &token->length, 1);
  if (token->length == 0 || token->length > sizeof token->bytes)
    return false;
  shs_get(reference, token->bytes, token->length);
  return !reference->failed && token->bytes[0] == SHS_HEAP;
}

int shs_escrow_peek(struct shs_reader *reference, struct shs_memory **token) {
  struct shs_token held;
  if (!read_token(reference, &held))
    return shs_fail(EBADMSG, "the reference is damaged");
  return shs_reference_peek(held.bytes, held.length, NULL, token);
}

void shs_escrow_discard(struct shs_reader *reference) {
  struct shs_token held;
  if (read_token(reference, &held))
    shs_reference_discard(held.bytes, held.length);
  shs_escrow_poll();
}

void shs_escrow_transfer(struct shs_reader *reference, const struct shs_custody *custody) {
  struct shs_token held;
  if (read_token(reference, &held))
    shs_reference_transfer(held.bytes, held.length, custody);
}

/* Any failure but -ESTALE counts as held. This may run while a failed call cleans up, so it keeps
 * that call's error message. */
bool shs_escrow_is_held(const struct shs_escrow *escrow) {
  if (escrow->token.length == 0)
    return false;
  struct shs_saved_error saved;
  shs_error_save(&saved);
  struct shs_memory *block = NULL;
  int status = open_token(&escrow->token, &block);
  if (status == 0)
    shs_memory_release(block);
  else
    shs_error_restore(&saved);
  return status != -ESTALE;
}

/* Lets go of the escrow and returns true, or puts it at the end of the queue. */
static bool end_if_unheld(struct shs_escrow *escrow) {
  if (!shs_escrow_is_held(escrow)) {
    escrow->let_go(escrow);
    return true;
  }
  shs_process_lock();
  escrow->next = NULL;
  *closed.end = escrow;
  closed.end = &escrow->next;
  closed.count++;
  shs_process_unlock();
  return false;
}

static struct shs_escrow *take_next(void) {
  shs_process_lock();
  struct shs_escrow *escrow = closed.first;
  if (escrow != NULL) {
    closed.first = escrow->next;
    if (--closed.count == 0)
      closed.end = &closed.first;
  }
  shs_process_unlock();
  return escrow;
}

static size_t poll_until(size_t most_misses) {
  size_t ended = 0, misses = 0;
  for (size_t left = closed.count; left > 0 && misses < most_misses; left--) {
    struct shs_escrow *escrow = take_next();
    if (escrow == NULL)
      break;
    if (end_if_unheld(escrow))
      ended++;
    else
      misses++;
  }
  return ended;
}

void shs_escrow_close(struct shs_escrow *escrow, void (*let_go)(struct shs_escrow *escrow)) {
  shs_escrow_poll();
  if (escrow->holder != 0 && escrow->holder == shs_os_pid())
    shs_reference_discard(escrow->for_handles.bytes, escrow->for_handles.length);
  escrow->let_go = let_go;
  (void)end_if_unheld(escrow);
}

void shs_escrow_poll(void) {
  (void)poll_until(POLL_MISSES);
}

size_t shs_escrow_collect(void) {
  if (closed.count == 0)
    return 0;
  shs_heap_sweep();
  return poll_until(SIZE_MAX);
}

void shs_escrow_abandon(void) {
  for (struct shs_escrow *escrow; (escrow = take_next()) != NULL;)
    escrow->let_go(escrow);
}
