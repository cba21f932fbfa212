#include "check.h"
#include "core/base/error.h"
#include "core/heap.h"
#include "core/message/bundle.h"

static const struct shs_custody IN_MESSAGE = {.keeper = SHS_KEEPER_MESSAGE};

static struct shs_storage make(enum shs_method method, const char *text) {
  struct shs_placement placement = {.method = method, .contents = text};
  struct shs_layout layout = shs_flat_layout(SHS_UINT8, (int64_t)strlen(text) + 1);
  struct shs_storage storage;
  CHECK_EQUAL(shs_storage_create(&placement, &layout, &storage), 0);
  return storage;
}

static uint64_t live_blocks(void) {
  struct shs_heap_stats stats;
  CHECK_EQUAL(shs_heap_stats(&stats), 0);
  return stats.live_blocks;
}

/* Its storages are a shared one, a private one, and the shared one again. */
static struct shs_buffer sole_holder(const struct shs_custody *custody) {
  struct shs_storage shared = make(SHS_HEAP, "shared"), private = make(SHS_PRIVATE, "private");
  const struct shs_storage *list[] = {&shared, &private, &shared};
  struct shs_buffer message = {0}, memories = {0};
  struct shs_outgoing outgoing;
  CHECK_EQUAL(shs_bundle_write(&message, "label", 5, list, 3, custody, &memories, &outgoing), 0);
  shs_buffer_free(&memories);
  shs_storage_release(&shared);
  shs_storage_release(&private);
  return message;
}

static int read_and_abort(const struct shs_buffer *message) {
  struct shs_incoming incoming;
  struct shs_bundle bundle;
  shs_incoming_init(&incoming, message->bytes, message->length);
  incoming.is_borrowed = true;
  int status = shs_bundle_read(&incoming, &bundle);
  shs_incoming_abort(&incoming);
  return status;
}

static void check_and_free(struct shs_buffer *message) {
  struct shs_incoming incoming;
  shs_incoming_init(&incoming, message->bytes, message->length);
  struct shs_bundle bundle;
  CHECK_EQUAL(shs_bundle_read(&incoming, &bundle), 0);
  CHECK(bundle.length == 5 && memcmp(bundle.bytes, "label", 5) == 0);
  CHECK_EQUAL(bundle.storage_count, 3);
  const struct shs_storage *first = shs_bundle_next(&incoming, &bundle);
  CHECK(strcmp(shs_storage_data(first), "shared") == 0);
  CHECK(strcmp(shs_storage_data(shs_bundle_next(&incoming, &bundle)), "private") == 0);
  CHECK(shs_storage_same(first, shs_bundle_next(&incoming, &bundle)));
  shs_incoming_commit(&incoming);
  shs_buffer_free(message);
  CHECK_EQUAL(live_blocks(), 0);
}

TEST(a_bundle_holds_its_shared_storages_until_it_is_read) {
  struct shs_buffer message = sole_holder(&IN_MESSAGE);
  CHECK_EQUAL(live_blocks(), 1);
  check_and_free(&message);
}

TEST(a_borrowed_message_keeps_its_holds_when_it_is_aborted) {
  struct shs_buffer message = sole_holder(&IN_MESSAGE);
  CHECK_EQUAL(read_and_abort(&message), 0);
  CHECK_EQUAL(live_blocks(), 1);
  check_and_free(&message);
}

TEST(a_bundle_with_no_custody_is_a_copy) {
  struct shs_buffer message = sole_holder(NULL);
  CHECK_EQUAL(live_blocks(), 0);
  check_and_free(&message);
}

TEST(a_discarded_message_is_stale) {
  struct shs_buffer message = sole_holder(&IN_MESSAGE);
  CHECK_EQUAL(shs_message_discard(message.bytes, message.length - 1), -EBADMSG);
  CHECK_EQUAL(live_blocks(), 1);
  CHECK_EQUAL(shs_message_discard(message.bytes, message.length), 0);
  CHECK_EQUAL(live_blocks(), 0);
  CHECK_EQUAL(read_and_abort(&message), -ESTALE);
  shs_buffer_free(&message);
}

static void take_custody(void *message) {
  const struct shs_buffer *buffer = message;
  struct shs_custody own = {.keeper = SHS_KEEPER_PROCESS};
  CHECK_EQUAL(shs_message_transfer(buffer->bytes, buffer->length, &own), 0);
}

TEST(holds_that_were_transferred_to_a_process_end_with_it) {
  struct shs_buffer message = sole_holder(&IN_MESSAGE);
  CHECK_EQUAL(check_wait(check_fork(take_custody, &message)), 0);
  CHECK_EQUAL(live_blocks(), 0);
  shs_buffer_free(&message);
}

TEST(a_message_that_only_lua_can_read_is_not_a_bundle) {
  struct shs_buffer message = {0}, memories = {0};
  struct shs_outgoing outgoing;
  shs_message_begin(&message);
  shs_buffer_put_byte(&message, SHS_TAG_TRUE);
  CHECK_EQUAL(shs_message_finish(&message, NULL, 0, NULL, &memories, &outgoing), 0);
  CHECK_EQUAL(read_and_abort(&message), -ENOMSG);
  shs_buffer_free(&message);
}
