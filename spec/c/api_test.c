/* The storages of shstore.h, through nothing but that header. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "shstore.h"

static const shstore_options private_memory = {.method = SHSTORE_PRIVATE};

/* A float32 storage of shape {3, 4} that holds 0 to 11. */
static shstore_storage *new_grid(void) {
  shstore_storage *grid;
  CHECK_EQUAL(shstore_storage_new(SHSTORE_FLOAT32, 2, (int64_t[]){3, 4}, NULL, &grid), 0);
  float *data = shstore_storage_data(grid);
  for (int i = 0; i < 12; i++)
    data[i] = (float)i;
  return grid;
}

static float first_float(const shstore_storage *storage) {
  return *(const float *)shstore_storage_data(storage);
}

static uint64_t live_blocks(void) {
  shstore_usage usage;
  CHECK_EQUAL(shstore_stats(&usage), 0);
  return usage.live_blocks;
}

static bool error_mentions(const char *text) {
  return strstr(shstore_error_message(), text) != NULL;
}

TEST(the_library_has_the_version_of_its_header) {
  CHECK(strcmp(shstore_version(), SHSTORE_VERSION) == 0);
}

TEST(every_type_makes_a_zeroed_aligned_storage) {
  static const char *const names[] = {"int8",    "uint8",    "int16",   "uint16",
                                      "int32",   "uint32",   "int64",   "uint64",
                                      "float16", "bfloat16", "float32", "float64"};
  static const size_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
  for (shstore_type type = SHSTORE_INT8; type <= SHSTORE_FLOAT64; type++) {
    shstore_storage *storage;
    CHECK_EQUAL(shstore_storage_new(type, 2, (int64_t[]){5000, 7}, NULL, &storage), 0);
    CHECK(strcmp(shstore_type_name(shstore_storage_type(storage)), names[type]) == 0);
    CHECK_EQUAL(shstore_storage_count(storage), 35000);
    CHECK_EQUAL(shstore_storage_nbytes(storage), 35000 * sizes[type]);
    CHECK_EQUAL(shstore_storage_dims(storage), 2);
    CHECK_EQUAL(shstore_storage_shape(storage)[1], 7);
    CHECK_EQUAL(shstore_storage_method(storage), SHSTORE_HEAP);
    CHECK_EQUAL(shstore_storage_device(storage), -1);
    const char *data = shstore_storage_data(storage);
    CHECK_EQUAL((uintptr_t)data % 64, 0);
    for (size_t i = 0; i < shstore_storage_nbytes(storage); i++)
      CHECK_EQUAL(data[i], 0);
    CHECK_EQUAL(shstore_storage_fill(storage, 1), 0);
    shstore_storage_release(storage);
  }
  CHECK_EQUAL(live_blocks(), 0);
}

TEST(bad_arguments_give_a_code_and_a_message_and_no_object) {
  int64_t shape[SHSTORE_MAX_DIMS + 1] = {4};
  shstore_storage *grid = new_grid(), *storage = grid;
  CHECK_EQUAL(shstore_storage_new((shstore_type)12, 1, shape, NULL, &storage), -EINVAL);
  CHECK(storage == NULL && error_mentions("type"));
  CHECK_EQUAL(shstore_storage_new(SHSTORE_INT8, 9, shape, NULL, &storage), -EINVAL);
  CHECK(error_mentions("dims"));
  CHECK_EQUAL(shstore_storage_new(SHSTORE_INT8, 1, NULL, NULL, &storage), -EINVAL);
  CHECK_EQUAL(shstore_storage_new(SHSTORE_INT8, 1, shape, NULL, NULL), -EINVAL);
  CHECK_EQUAL(shstore_storage_new(SHSTORE_INT8, 1, (int64_t[]){-1}, NULL, &storage), -EINVAL);
  CHECK_EQUAL(shstore_storage_new(SHSTORE_INT8, 1, (int64_t[]){INT64_C(1) << 50}, NULL, &storage),
              -ENOMEM);
  shstore_options refused[] = {{.method = SHSTORE_FILE},
                               {.method = SHSTORE_FD, .name = "x"},
                               {.persist = true},
                               {.device = 1}};
  for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
    CHECK_EQUAL(shstore_storage_new(SHSTORE_INT8, 1, shape, &refused[i], &storage), -EINVAL);
  char handle[SHSTORE_HANDLE_SIZE];
  shstore_options unshared = {.method = SHSTORE_PRIVATE};
  CHECK_EQUAL(shstore_storage_share(grid, &unshared, handle, sizeof handle), -EINVAL);
  CHECK(error_mentions("not a way to share"));
  CHECK_EQUAL(shstore_storage_map(SHSTORE_INT8, "absent", (shstore_map_mode)3, 0, 1, &storage),
              -EINVAL);
  CHECK(error_mentions("mode"));
  CHECK_EQUAL(shstore_storage_slice(grid, 2, 2, &storage), -ERANGE);
  CHECK_EQUAL(shstore_storage_slice(grid, 1, INT64_MAX, &storage), -ERANGE);
  CHECK_EQUAL(shstore_storage_row(grid, -1, &storage), -ERANGE);
  CHECK_EQUAL(shstore_storage_row(NULL, 0, &storage), -EINVAL);
  CHECK_EQUAL(shstore_storage_reshape(grid, 1, shape, &storage), -EINVAL);
  CHECK_EQUAL(shstore_storage_open("absent", NAN, &storage), -EINVAL);
  shstore_storage_release(grid);
  CHECK_EQUAL(live_blocks(), 0);
}

static void *fail_differently(void *unused) {
  (void)unused;
  CHECK_EQUAL(shstore_unlink(NULL), -EINVAL);
  CHECK(error_mentions("name"));
  return NULL;
}

TEST(each_thread_has_its_own_message) {
  CHECK_EQUAL(shstore_storage_fill(NULL, 0), -EINVAL);
  pthread_t thread;
  CHECK_EQUAL(pthread_create(&thread, NULL, fail_differently, NULL), 0);
  CHECK_EQUAL(pthread_join(thread, NULL), 0);
  CHECK(error_mentions("storage is NULL"));
}

TEST(views_keep_the_memory_alive) {
  shstore_storage *grid = new_grid(), *tail, *row, *square, *bytes;
  CHECK_EQUAL(shstore_storage_slice(grid, 1, 2, &tail), 0);
  CHECK_EQUAL(shstore_storage_row(tail, 1, &row), 0);
  CHECK_EQUAL(shstore_storage_reshape(row, 2, (int64_t[]){2, 2}, &square), 0);
  CHECK_EQUAL(shstore_storage_reinterpret(square, SHSTORE_UINT8, &bytes), 0);
  shstore_storage_release(grid);
  CHECK(first_float(tail) == 4 && first_float(row) == 8 && shstore_storage_dims(row) == 1);
  CHECK_EQUAL(shstore_storage_shape(bytes)[1], 8);
  shstore_storage_release(tail);
  shstore_storage_release(row);
  shstore_storage_release(square);
  CHECK(first_float(bytes) == 8 && live_blocks() == 1);
  shstore_storage_release(bytes);
  CHECK_EQUAL(live_blocks(), 0);
}

TEST(a_read_only_view_refuses_writes) {
  shstore_storage *grid = new_grid(), *view;
  CHECK_EQUAL(shstore_storage_readonly(grid, &view), 0);
  CHECK(shstore_storage_is_readonly(view) && !shstore_storage_is_readonly(grid));
  CHECK_EQUAL(shstore_storage_fill(view, 1), -EROFS);
  CHECK_EQUAL(shstore_storage_copy(view, grid), -EROFS);
  shstore_storage_release(view);
  shstore_storage_release(grid);
}

TEST(copies_convert_and_scale) {
  shstore_storage *grid = new_grid(), *small, *clone;
  CHECK_EQUAL(shstore_storage_new(SHSTORE_UINT8, 1, (int64_t[]){12}, NULL, &small), 0);
  const uint8_t *data = shstore_storage_data(small);
  CHECK_EQUAL(shstore_storage_copy_scaled(small, grid, 30, -40), 0);
  CHECK(data[0] == 0 && data[2] == 20 && data[11] == 255);
  CHECK_EQUAL(shstore_storage_clone(small, &private_memory, &clone), 0);
  CHECK_EQUAL(shstore_storage_fill(small, 256), -ERANGE);
  CHECK_EQUAL(shstore_storage_copy(small, grid), 0);
  CHECK(data[11] == 11 && ((const uint8_t *)shstore_storage_data(clone))[11] == 255);
  shstore_storage_release(clone);
  shstore_storage_release(small);
  shstore_storage_release(grid);
}

static void count_call(void *calls) {
  ++*(int *)calls;
}

TEST(wrapped_memory_is_given_back_once_after_its_last_view) {
  int32_t buffer[4] = {0};
  int calls = 0;
  char handle[SHSTORE_HANDLE_SIZE];
  shstore_storage *storage, *view;
  CHECK_EQUAL(
      shstore_storage_wrap(SHSTORE_INT32, 1, (int64_t[]){4}, NULL, count_call, &calls, &storage),
      -EINVAL);
  CHECK_EQUAL(
      shstore_storage_wrap(SHSTORE_INT32, 1, (int64_t[]){4}, buffer, count_call, &calls, &storage),
      0);
  CHECK_EQUAL(shstore_storage_share(storage, NULL, handle, sizeof handle), -EINVAL);
  CHECK_EQUAL(shstore_storage_row(storage, 3, &view), 0);
  CHECK(shstore_storage_retain(view) == view);
  shstore_storage_release(storage);
  shstore_storage_release(view);
  CHECK_EQUAL(shstore_storage_fill(view, 9), 0);
  CHECK(buffer[3] == 9 && calls == 0);
  shstore_storage_release(view);
  CHECK_EQUAL(calls, 1);
}

TEST(a_mapping_writes_to_its_file) {
  char path[4096];
  (void)snprintf(path, sizeof path, "%s/mapped-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp",
                 (int)getpid());
  shstore_storage *written, *tail;
  CHECK_EQUAL(shstore_storage_map(SHSTORE_FLOAT32, path, SHSTORE_MAP_READ, 0, 1, &tail), -ENOENT);
  CHECK_EQUAL(shstore_storage_map(SHSTORE_FLOAT32, path, SHSTORE_MAP_SHARED, 0, 10, &written), 0);
  CHECK_EQUAL(shstore_storage_method(written), SHSTORE_FILE);
  CHECK_EQUAL(shstore_storage_fill(written, 2.5), 0);
  shstore_storage_release(written);
  check_needs_linux("mapping a descriptor");
  int fd = open(path, O_RDONLY);
  CHECK_EQUAL(unlink(path), 0);
  CHECK_EQUAL(
      shstore_storage_map_fd(SHSTORE_FLOAT32, fd, SHSTORE_MAP_READ, 12, SHSTORE_MAP_REST, &tail),
      0);
  CHECK_EQUAL(close(fd), 0);
  CHECK(shstore_storage_count(tail) == 7 && first_float(tail) == 2.5F);
  CHECK(shstore_storage_is_readonly(tail));
  shstore_storage_release(tail);
}

static void fill_by_handle(void *handle) {
  shstore_storage *opened;
  CHECK_EQUAL(shstore_storage_open(handle, 0, &opened), 0);
  CHECK_EQUAL(shstore_storage_fill(opened, 42), 0);
  shstore_storage_release(opened);
}

TEST(a_handle_opens_its_view_until_the_memory_goes) {
  char handle[SHSTORE_HANDLE_SIZE];
  shstore_storage *grid = new_grid(), *row;
  CHECK_EQUAL(shstore_storage_row(grid, 2, &row), 0);
  CHECK_EQUAL(shstore_storage_share(row, NULL, handle, 8), -ERANGE);
  CHECK_EQUAL(shstore_storage_share(row, NULL, handle, sizeof handle), 0);
  CHECK_EQUAL(check_wait(check_fork(fill_by_handle, handle)), 0);
  CHECK(first_float(row) == 42 && first_float(grid) == 0);
  shstore_storage_release(row);
  shstore_storage_release(grid);
  CHECK_EQUAL(shstore_storage_open(handle, 0, &row), -ESTALE);
}

TEST(sharing_moves_private_memory_unless_its_pointer_was_taken) {
  char handle[SHSTORE_HANDLE_SIZE];
  shstore_storage *grid = new_grid(), *free_to_move, *pinned;
  CHECK_EQUAL(shstore_storage_clone(grid, &private_memory, &free_to_move), 0);
  CHECK_EQUAL(shstore_storage_clone(grid, &private_memory, &pinned), 0);
  CHECK(first_float(pinned) == 0);
  CHECK_EQUAL(shstore_storage_share(pinned, NULL, handle, sizeof handle), -EBUSY);
  CHECK_EQUAL(shstore_storage_share(free_to_move, NULL, handle, sizeof handle), 0);
  CHECK_EQUAL(shstore_storage_method(free_to_move), SHSTORE_HEAP);
  shstore_storage_release(pinned);
  shstore_storage_release(free_to_move);
  shstore_storage_release(grid);
}

TEST(an_incref_bridges_a_release_and_an_open) {
  char handle[SHSTORE_HANDLE_SIZE];
  shstore_storage *grid = new_grid();
  CHECK_EQUAL(shstore_storage_share(grid, NULL, handle, sizeof handle), 0);
  CHECK_EQUAL(shstore_storage_incref(grid), 0);
  shstore_storage_release(grid);
  CHECK_EQUAL(shstore_storage_open(handle, 0, &grid), 0);
  CHECK_EQUAL(shstore_storage_decref(grid), 0);
  CHECK_EQUAL(shstore_storage_decref(grid), -EINVAL);
  shstore_storage_release(grid);
  CHECK_EQUAL(live_blocks(), 0);
}

TEST(a_persistent_name_stays_until_it_is_unlinked) {
  check_needs_linux("persist");
  char name[64];
  (void)snprintf(name, sizeof name, "api-test-%d", (int)getpid());
  shstore_options options = {.name = name, .persist = true};
  shstore_storage *grid = new_grid(), *named;
  CHECK_EQUAL(shstore_storage_open(name, 0, &named), -ENOENT);
  CHECK_EQUAL(shstore_storage_clone(grid, &options, &named), 0);
  shstore_storage_release(named);
  CHECK_EQUAL(shstore_storage_clone(grid, &options, &named), -EEXIST);
  CHECK_EQUAL(shstore_storage_open(name, 0, &named), 0);
  CHECK_EQUAL(shstore_unlink(name), 0);
  CHECK(((const float *)shstore_storage_data(named))[11] == 11);
  shstore_storage_release(named);
  shstore_storage_release(grid);
}

TEST(a_weak_reference_expires_with_the_last_view) {
  shstore_storage *grid = new_grid(), *row, *locked;
  shstore_weak *weak;
  CHECK_EQUAL(shstore_weak_new(grid, &weak), 0);
  CHECK_EQUAL(shstore_storage_row(grid, 0, &row), 0);
  shstore_storage_release(grid);
  CHECK(!shstore_weak_expired(weak));
  CHECK_EQUAL(shstore_weak_lock(weak, &locked), 0);
  CHECK_EQUAL(shstore_storage_count(locked), 12);
  shstore_storage_release(locked);
  shstore_storage_release(row);
  CHECK(shstore_weak_expired(weak));
  CHECK_EQUAL(shstore_weak_lock(weak, &locked), -ESTALE);
  shstore_weak_release(weak);
}

TEST(a_channel_carries_bytes_and_storages) {
  shstore_channel *channel;
  shstore_message *message;
  shstore_storage *grid = new_grid();
  size_t length;
  CHECK_EQUAL(shstore_channel_new(3, NULL, &channel), 0);
  CHECK_EQUAL(shstore_channel_receive(channel, 0, &message), -ETIMEDOUT);
  CHECK_EQUAL(shstore_channel_send_bytes(channel, "a\0b", 3, 0), 0);
  CHECK_EQUAL(shstore_channel_send_storage(channel, grid, 0), 0);
  CHECK_EQUAL(shstore_channel_send(channel, "two", 3, (shstore_storage *[]){grid, grid}, 2, 0), 0);
  CHECK_EQUAL(shstore_channel_send_storage(channel, grid, 0.001), -ETIMEDOUT);
  void *data = shstore_storage_data(grid);
  shstore_channel_close(channel);
  CHECK_EQUAL(shstore_channel_send_storage(channel, grid, 0), -EPIPE);
  CHECK_EQUAL(shstore_channel_length(channel), 3);

  for (size_t count = 0; count < 3; count++) {
    CHECK_EQUAL(shstore_channel_receive(channel, SHSTORE_FOREVER, &message), 0);
    const void *bytes = shstore_message_bytes(message, &length);
    CHECK_EQUAL(length, count == 1 ? 0 : 3);
    CHECK(memcmp(bytes, count == 0 ? "a\0b" : "two", length) == 0);
    CHECK_EQUAL(shstore_message_count(message), count);
    CHECK(count == 0 || shstore_storage_data(shstore_message_storage(message, count - 1)) == data);
    CHECK(shstore_message_storage(message, count) == NULL);
    CHECK(shstore_message_channel(message, 0) == NULL);
    shstore_message_release(message);
  }
  CHECK_EQUAL(shstore_channel_receive(channel, SHSTORE_FOREVER, &message), -EPIPE);
  shstore_storage_release(grid);
  shstore_channel_release(channel);
  CHECK_EQUAL(live_blocks(), 0);
}

TEST(a_handle_opens_only_as_what_it_is) {
  char handle[SHSTORE_HANDLE_SIZE];
  shstore_channel *channel, *again;
  shstore_storage *storage;
  CHECK_EQUAL(shstore_channel_new(0, NULL, &channel), -EINVAL);
  CHECK_EQUAL(shstore_channel_new(1, &private_memory, &channel), -EINVAL);
  CHECK_EQUAL(shstore_channel_new(1, NULL, &channel), 0);
  CHECK_EQUAL(shstore_channel_share(channel, NULL, handle, sizeof handle), 0);
  CHECK_EQUAL(shstore_storage_open(handle, 0, &storage), -EINVAL);
  CHECK(error_mentions("channel"));
  CHECK_EQUAL(shstore_channel_open(handle, 0, &again), 0);
  shstore_channel_release(again);
  shstore_channel_release(channel);
  CHECK_EQUAL(live_blocks(), 0);
}

TEST(trimming_gives_cached_memory_back) {
  shstore_storage *storage;
  shstore_usage before, after;
  CHECK_EQUAL(shstore_storage_new(SHSTORE_UINT8, 1, (int64_t[]){4 << 20}, NULL, &storage), 0);
  shstore_storage_release(storage);
  CHECK_EQUAL(shstore_stats(&before), 0);
  shstore_trim();
  CHECK_EQUAL(shstore_stats(&after), 0);
  CHECK(before.cached_bytes >= after.cached_bytes + (4 << 20));
}
