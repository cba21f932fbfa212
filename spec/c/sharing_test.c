#include <errno.h>
#include <pthread.h>

#include "check.h"
#include "core/memory/escrow.h"
#include "core/sharing.h"

enum { THREADS = 4, TURNS = 300 };

static const struct shs_custody in_message = {.keeper = SHS_KEEPER_MESSAGE};

static struct shs_storage new_storage(enum shs_method method) {
  struct shs_placement placement = {.method = method, .zero = true};
  struct shs_layout layout = {.type = SHS_INT32, .dims = 2, .shape = {2, 3}};
  struct shs_storage storage;
  CHECK_EQUAL(shs_storage_create(&placement, &layout, &storage), 0);
  return storage;
}

TEST(the_longest_handle_reads_back) {
  static struct shs_handle written = {.layout = {.type = SHS_FLOAT64, .dims = SHS_MAX_DIMS},
                                      .offset = UINT64_MAX,
                                      .readonly = true,
                                      .reference_length = SHS_MAX_REFERENCE},
                           read;
  for (int dim = 0; dim < SHS_MAX_DIMS; dim++)
    written.layout.shape[dim] = dim + 1;
  memset(written.reference, 0xfe, sizeof written.reference);
  char text[SHS_MAX_HANDLE];
  size_t length = shs_handle_format(&written, text);
  CHECK_EQUAL(length, strlen(text));
  CHECK_EQUAL(shs_handle_parse(text, length, &read), 0);
  CHECK(read.readonly && read.offset == UINT64_MAX && read.layout.shape[7] == 8);
  CHECK(memcmp(read.reference, written.reference, sizeof read.reference) == 0);
}

TEST(a_handle_whose_view_passes_its_memory_is_refused) {
  struct shs_storage storage = new_storage(SHS_FD), opened;
  struct shs_handle handle;
  char text[SHS_MAX_HANDLE];
  int length = shs_share(&storage, NULL, text);
  CHECK_EQUAL(shs_handle_parse(text, (size_t)length, &handle), 0);
  handle.offset = 4;
  CHECK_EQUAL(shs_open(text, shs_handle_format(&handle, text), 0, &opened), -EBADMSG);
  shs_storage_release(&storage);
  CHECK_EQUAL(shs_usage.descriptors, 0);
}

TEST(private_memory_moves_and_opens_as_itself) {
  for (enum shs_method method = SHS_HEAP; method <= SHS_FD; method++) {
    struct shs_storage storage = new_storage(SHS_PRIVATE), opened;
    char text[SHS_MAX_HANDLE];
    shs_storage_data(&storage)[5] = 42;
    int length = shs_share(&storage, &(struct shs_placement){.method = method}, text);
    CHECK_EQUAL(shs_open(text, (size_t)length, 0, &opened), 0);
    CHECK(opened.memory == storage.memory && opened.memory->kind->method == method);
    CHECK_EQUAL(shs_storage_data(&opened)[5], 42);
    shs_storage_release(&opened);
    shs_storage_release(&storage);
  }
}

static int times_let_go;

static void note_let_go(struct shs_escrow *escrow) {
  (void)escrow;
  times_let_go++;
}

static struct shs_reader refer(struct shs_escrow *escrow, enum shs_keeper keeper, uint8_t *bytes) {
  struct shs_writer writer = shs_writer_on(bytes, sizeof(struct shs_token));
  CHECK_EQUAL(shs_escrow_refer(escrow, &(struct shs_custody){.keeper = keeper}, &writer), 0);
  return shs_reader_on(bytes, (size_t)(writer.at - bytes));
}

TEST(an_escrow_waits_for_each_message_and_each_user_of_its_token) {
  struct shs_escrow escrow = {0};
  struct shs_memory *token = NULL;
  uint8_t bytes[2][sizeof(struct shs_token)];
  struct shs_reader handle = refer(&escrow, SHS_KEEPER_NONE, bytes[0]), late = handle;
  struct shs_reader message = refer(&escrow, SHS_KEEPER_MESSAGE, bytes[1]);
  struct shs_reader peeked = message;
  shs_escrow_close(&escrow, note_let_go);
  CHECK_EQUAL(shs_escrow_peek(&peeked, &token), 0);
  shs_memory_release(token);
  CHECK_EQUAL(shs_escrow_collect(), 0);
  CHECK_EQUAL(shs_escrow_peek(&handle, &token), 0);
  shs_escrow_discard(&message);
  CHECK_EQUAL(shs_escrow_collect(), 0);
  shs_memory_release(token);
  CHECK_EQUAL(shs_escrow_collect(), 1);
  CHECK_EQUAL(times_let_go, 1);
  CHECK_EQUAL(shs_escrow_peek(&late, &token), -ESTALE);
}

static void send_to_self(struct shs_memory *memory, struct shs_storage *to_release) {
  uint8_t reference[SHS_MAX_REFERENCE];
  struct shs_writer writer = shs_writer_on(reference, sizeof reference);
  struct shs_memory *received = NULL;
  CHECK_EQUAL(shs_reference_write(memory, &in_message, &writer), 0);
  if (to_release != NULL)
    shs_storage_release(to_release);
  CHECK_EQUAL(shs_reference_resolve(reference, (size_t)(writer.at - reference), NULL, &received),
              0);
  CHECK_EQUAL(received->base[0], 0);
  shs_memory_release(received);
}

static void *keep_sending(void *common) {
  for (int turn = 0; turn < TURNS; turn++) {
    struct shs_storage own = new_storage(SHS_FD);
    send_to_self(own.memory, &own);
    send_to_self(common, NULL);
  }
  return NULL;
}

TEST(threads_send_descriptors_at_once_and_leave_none) {
  struct shs_storage common = new_storage(SHS_FD);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK_EQUAL(pthread_create(&threads[i], NULL, keep_sending, common.memory), 0);
  for (int i = 0; i < THREADS; i++)
    CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
  (void)shs_escrow_collect();
  int64_t with_common = shs_usage.descriptors;
  shs_storage_release(&common);
  CHECK_EQUAL(shs_usage.descriptors, with_common - 1);
  CHECK(shs_usage.descriptors <= 1); /* the heap's */
}
