/* The topics, descriptors and mutexes of shstore.h, through nothing but that header. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "check.h"
#include "shstore.h"

static shstore_topic *new_topic(int64_t keep) {
  shstore_topic *topic;
  CHECK_EQUAL(shstore_topic_new(keep, NULL, &topic), 0);
  return topic;
}

static shstore_storage *new_word(int32_t value) {
  shstore_storage *word;
  CHECK_EQUAL(shstore_storage_new(SHSTORE_INT32, 1, (int64_t[]){1}, NULL, &word), 0);
  *(int32_t *)shstore_storage_data(word) = value;
  return word;
}

static bool has_text(const shstore_message *message, const char *text) {
  size_t length;
  const void *bytes = shstore_message_bytes(message, &length);
  return length == strlen(text) && memcmp(bytes, text, length) == 0;
}

static void check_nothing_is_left(void) {
  shstore_usage usage;
  CHECK_EQUAL(shstore_stats(&usage), 0);
  CHECK_EQUAL(usage.live_blocks, 0);
}

TEST(a_topic_gives_its_kept_messages_to_each_reader) {
  shstore_topic *topic = new_topic(2), *other;
  shstore_message *message;
  char handle[SHSTORE_HANDLE_SIZE];
  uint64_t number;
  CHECK_EQUAL(shstore_topic_latest(topic, &message), -ENOENT);
  CHECK(message == NULL);
  CHECK_EQUAL(shstore_topic_publish_bytes(topic, "lost", 4, NULL), 0);
  CHECK_EQUAL(shstore_topic_publish_bytes(topic, "text", 4, &number), 0);
  CHECK_EQUAL(number, 2);
  shstore_storage *word = new_word(7);
  CHECK_EQUAL(shstore_topic_publish_storage(topic, word, NULL), 0);
  shstore_storage_release(word);
  CHECK_EQUAL(shstore_topic_share(topic, NULL, handle, sizeof handle), 0);
  CHECK_EQUAL(shstore_topic_open(handle, 0, &other), 0);
  for (int i = 0; i < 2; i++) {
    shstore_topic *reader = i == 0 ? topic : other;
    CHECK_EQUAL(shstore_topic_latest(reader, &message), 0);
    CHECK_EQUAL(shstore_message_number(message), 3);
    shstore_message_release(message);
    CHECK_EQUAL(shstore_topic_receive(reader, 0, &message), 0);
    CHECK(shstore_message_number(message) == 2 && has_text(message, "text"));
    shstore_message_release(message);
    CHECK_EQUAL(shstore_topic_receive(reader, SHSTORE_FOREVER, &message), 0);
    CHECK_EQUAL(*(int32_t *)shstore_storage_data(shstore_message_storage(message, 0)), 7);
    shstore_message_release(message);
    CHECK_EQUAL(shstore_topic_receive(reader, 0.001, &message), -ETIMEDOUT);
    shstore_topic_release(reader);
  }
  check_nothing_is_left();
}

TEST(topics_refuse_bad_arguments) {
  shstore_topic *topic = new_topic(1), *bad = topic;
  shstore_message *message;
  int fd;
  CHECK_EQUAL(shstore_topic_new(0, NULL, &bad), -EINVAL);
  CHECK(bad == NULL);
  CHECK_EQUAL(shstore_topic_new(1, &(shstore_options){.method = SHSTORE_FD}, &bad), -EINVAL);
  CHECK_EQUAL(shstore_topic_publish_bytes(NULL, "", 0, NULL), -EINVAL);
  CHECK_EQUAL(shstore_topic_publish_bytes(topic, NULL, 1, NULL), -EINVAL);
  CHECK_EQUAL(shstore_topic_publish(topic, "", 0, (const shstore_object *[]){NULL}, 1, NULL),
              -EINVAL);
  CHECK_EQUAL(shstore_topic_receive(NULL, 0, &message), -EINVAL);
  CHECK_EQUAL(shstore_topic_latest(topic, NULL), -EINVAL);
  CHECK_EQUAL(shstore_topic_fd(NULL, &fd), -EINVAL);
  CHECK_EQUAL(shstore_topic_latest(topic, &message), -ENOENT);
  shstore_topic_release(topic);
}

enum { SHARED_MESSAGES = 20000 };
static _Atomic uint64_t sum_of_numbers;

static void *receive_all(void *topic) {
  for (shstore_message *message; shstore_topic_receive(topic, 0, &message) == 0;) {
    sum_of_numbers += shstore_message_number(message);
    shstore_message_release(message);
  }
  return NULL;
}

TEST(threads_that_share_a_topic_get_each_message_once) {
  shstore_topic *topic = new_topic(SHARED_MESSAGES);
  for (int i = 0; i < SHARED_MESSAGES; i++)
    CHECK_EQUAL(shstore_topic_publish_bytes(topic, &i, sizeof i, NULL), 0);
  pthread_t thread;
  CHECK_EQUAL(pthread_create(&thread, NULL, receive_all, topic), 0);
  receive_all(topic);
  pthread_join(thread, NULL);
  CHECK_EQUAL(sum_of_numbers, SHARED_MESSAGES * (SHARED_MESSAGES + 1) / 2);
  shstore_topic_release(topic);
}

static void answer(void *requests) {
  shstore_message *request;
  CHECK_EQUAL(shstore_channel_receive(requests, SHSTORE_FOREVER, &request), 0);
  CHECK(has_text(request, "ask") && shstore_message_count(request) == 3);
  CHECK(shstore_message_topic(request, 0) == NULL && shstore_message_mutex(request, 2) != NULL);
  CHECK_EQUAL(shstore_channel_send_bytes(shstore_message_channel(request, 0), "reply", 5, 0), 0);
  CHECK_EQUAL(shstore_topic_publish_bytes(shstore_message_topic(request, 1), "news", 4, NULL), 0);
  shstore_message_release(request);
}

TEST(a_sent_channel_and_topic_wake_their_descriptors) {
  check_needs_linux("a descriptor for an event loop");
  shstore_channel *requests, *replies;
  shstore_topic *topic = new_topic(1);
  shstore_mutex *mutex;
  shstore_message *message;
  int replies_fd, topic_fd;
  CHECK_EQUAL(shstore_channel_new(1, NULL, &requests), 0);
  pid_t child = check_fork(answer, requests);
  CHECK_EQUAL(shstore_channel_new(1, NULL, &replies), 0);
  CHECK_EQUAL(shstore_mutex_new(NULL, &mutex), 0);
  CHECK_EQUAL(shstore_channel_fd(replies, &replies_fd), 0);
  CHECK_EQUAL(shstore_topic_fd(topic, &topic_fd), 0);
  CHECK(!check_is_readable(replies_fd, 0) && !check_is_readable(topic_fd, 0));
  const shstore_object *objects[] = {shstore_channel_object(replies), shstore_topic_object(topic),
                                     shstore_mutex_object(mutex)};
  CHECK_EQUAL(shstore_channel_send_objects(requests, "ask", 3, objects, 3, 0), 0);
  CHECK(check_is_readable(replies_fd, -1) && check_is_readable(topic_fd, -1));
  CHECK_EQUAL(shstore_channel_receive(replies, 0, &message), 0);
  CHECK(has_text(message, "reply") && shstore_message_number(message) == 0);
  shstore_message_release(message);
  CHECK_EQUAL(shstore_channel_receive(replies, 0, &message), -ETIMEDOUT);
  CHECK(!check_is_readable(replies_fd, 0) && check_is_readable(topic_fd, 0));
  CHECK_EQUAL(check_wait(child), 0);
  shstore_mutex_release(mutex);
  shstore_topic_release(topic);
  shstore_channel_release(replies);
  shstore_channel_release(requests);
  check_nothing_is_left();
}

static void die_with_the_lock(void *mutex) {
  CHECK_EQUAL(shstore_mutex_lock(mutex, SHSTORE_FOREVER, NULL), 0);
  check_kill_self();
}

static void fail_to_lock(void *mutex) {
  CHECK_EQUAL(shstore_mutex_lock(mutex, 0.001, NULL), -ETIMEDOUT);
  CHECK_EQUAL(shstore_mutex_unlock(mutex), -EPERM);
}

TEST(a_mutex_excludes_others_and_reports_a_dead_owner_once) {
  check_needs_real_kernel("the emulator has no robust futex lists");
  shstore_mutex *mutex, *other;
  char handle[SHSTORE_HANDLE_SIZE];
  bool owner_died;
  CHECK_EQUAL(shstore_mutex_new(NULL, &mutex), 0);
  CHECK_EQUAL(shstore_mutex_share(mutex, NULL, handle, sizeof handle), 0);
  CHECK_EQUAL(shstore_mutex_open(handle, 0, &other), 0);
  CHECK_EQUAL(check_wait(check_fork(die_with_the_lock, mutex)), CHECK_KILLED);
  for (int turn = 0; turn < 2; turn++) {
    CHECK_EQUAL(shstore_mutex_lock(mutex, 0, &owner_died), 0);
    CHECK_EQUAL(owner_died, turn == 0);
    CHECK_EQUAL(shstore_mutex_lock(other, 0, NULL), -EDEADLK);
    CHECK_EQUAL(check_wait(check_fork(fail_to_lock, mutex)), 0);
    CHECK_EQUAL(shstore_mutex_unlock(other), 0);
  }
  shstore_mutex_release(other);
  shstore_mutex_release(mutex);
  check_nothing_is_left();
}

static void wait_for_change(void *word) {
  CHECK_EQUAL(shstore_storage_wait(word, 0, (uint32_t)-5, SHSTORE_FOREVER), 0);
  CHECK_EQUAL(*(_Atomic int32_t *)shstore_storage_data(word), 6);
}

TEST(a_wait_on_an_element_ends_when_it_changes) {
  shstore_storage *word = new_word(-5), *floats;
  pid_t child = check_fork(wait_for_change, word);
  CHECK_EQUAL(shstore_storage_wait(word, 0, (uint32_t)-5, 0.01), -ETIMEDOUT);
  *(_Atomic int32_t *)shstore_storage_data(word) = 6;
  CHECK_EQUAL(shstore_storage_notify(word, 0), 0);
  CHECK_EQUAL(check_wait(child), 0);
  CHECK_EQUAL(shstore_storage_wait(word, 1, 0, 0), -ERANGE);
  CHECK_EQUAL(shstore_storage_notify(word, -1), -ERANGE);
  CHECK_EQUAL(shstore_storage_reinterpret(word, SHSTORE_FLOAT32, &floats), 0);
  CHECK_EQUAL(shstore_storage_notify(floats, 0), -EINVAL);
  shstore_storage_release(floats);
  shstore_storage_release(word);
}
