#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"
#include "os/link.h"
#include "os/linux/descriptor.h"
#include "os/system.h"

/* More than two packets' worth, and few enough for the usual limit of 1,024. */
enum { MANY = 600 };

static struct shs_os_handle sockets[2];
static int files[3], sent[MANY];

static uint64_t inode_of(int fd) {
  struct shs_file_info info;
  CHECK_EQUAL(shs_os_file_info(fd, &info), 0);
  return info.inode;
}

static int count_open(void) {
  int count = 0;
  for (int fd = 0; fd < 2 * MANY; fd++)
    count += fcntl(fd, F_GETFD) >= 0;
  return count;
}

static void set_up(void) {
  CHECK_EQUAL(shs_os_link_open(&sockets[0], &sockets[1]), 0);
  for (int i = 0; i < 3; i++)
    CHECK((files[i] = shs_os_anonymous_file("batch")) >= 0);
  for (int i = 0; i < MANY; i++)
    sent[i] = files[i % 3];
}

static int send_batch(uint64_t tag, size_t count) {
  struct shs_os_fd_batch batch = {.tag = tag, .fds = sent, .count = count};
  return shs_os_fd_batch_send(sockets[0], &batch);
}

static void expect_batch(uint64_t tag, size_t count) {
  struct shs_os_fd_batch batch = {0};
  CHECK_EQUAL(shs_os_fd_batch_receive(sockets[1], &batch), 0);
  CHECK_EQUAL(batch.tag, tag);
  CHECK_EQUAL(batch.count, count);
  for (size_t i = 0; i < count; i++) {
    CHECK(batch.fds[i] > 2);
    CHECK_EQUAL(inode_of(batch.fds[i]), inode_of(sent[i]));
    CHECK_EQUAL(fcntl(batch.fds[i], F_GETFD), FD_CLOEXEC);
  }
  shs_os_fd_batch_close(&batch);
}

TEST(any_number_of_descriptors_arrives_in_order) {
  static const size_t counts[] = {0, 1, 252, 253, 504, MANY};
  set_up();
  int before = count_open();
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
    CHECK_EQUAL(send_batch(i, counts[i]), 0);
    expect_batch(i, counts[i]);
  }
  CHECK_EQUAL(count_open(), before);
}

TEST(a_batch_that_does_not_fit_is_lost_whole_and_the_next_arrives) {
  set_up();
  CHECK_EQUAL(send_batch(1, MANY), 0);
  CHECK_EQUAL(send_batch(2, 2), 0);
  int before = count_open();
  CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){300, 300}), 0);
  struct shs_os_fd_batch batch = {0};
  CHECK_EQUAL(shs_os_fd_batch_receive(sockets[1], &batch), -EMFILE);
  CHECK_EQUAL(batch.tag, 1);
  CHECK_EQUAL(count_open(), before);
  shs_os_fd_batch_close(&batch);
  expect_batch(2, 2);
}

TEST(an_unfinished_batch_is_dropped) {
  set_up();
  int before = count_open();
  sent[MANY - 1] = -1;
  CHECK_EQUAL(send_batch(1, MANY), -EBADF);
  CHECK_EQUAL(send_batch(2, 1), 0);
  expect_batch(2, 1);
  CHECK_EQUAL(count_open(), before);
}

TEST(the_rest_of_a_batch_whose_start_went_elsewhere_is_dropped) {
  set_up();
  int before = count_open();
  struct shs_os_fd_batch rest = {.tag = 1, .fds = sent, .count = MANY, .done = 252};
  CHECK_EQUAL(shs_os_fd_batch_send(sockets[0], &rest), 0);
  CHECK_EQUAL(send_batch(2, 1), 0);
  expect_batch(2, 1);
  CHECK_EQUAL(count_open(), before);
}

TEST(a_full_socket_says_so_and_loses_nothing) {
  set_up();
  uint64_t count = 0;
  int status;
  while ((status = send_batch(count, 0)) == 0)
    count++;
  CHECK_EQUAL(status, -EAGAIN);
  for (uint64_t tag = 0; tag < count; tag++)
    expect_batch(tag, 0);
  struct shs_os_fd_batch batch = {0};
  CHECK_EQUAL(shs_os_fd_batch_receive(sockets[1], &batch), -EAGAIN);
}

TEST(a_closed_peer_raises_no_signal_and_what_it_sent_still_arrives) {
  set_up();
  CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
  struct shs_os_fd_batch batch = {0};
  CHECK_EQUAL(shs_os_fd_batch_send(sockets[1], &batch), 0);
  CHECK_EQUAL(send_batch(7, 2), 0);
  shs_os_handle_close(&sockets[0]);
  CHECK_EQUAL(shs_os_fd_batch_receive(sockets[1], &batch), 0);
  CHECK(batch.tag == 7 && batch.count == 2);
  shs_os_fd_batch_close(&batch);
  CHECK_EQUAL(shs_os_fd_batch_receive(sockets[1], &batch), -EPIPE);
  CHECK_EQUAL(shs_os_fd_batch_send(sockets[1], &batch), -EPIPE);
}

TEST(descriptors_stay_clear_of_closed_standard_streams) {
  set_up();
  close(0);
  CHECK_EQUAL(send_batch(1, 2), 0);
  expect_batch(1, 2);
  CHECK_EQUAL(fcntl(0, F_GETFD), -1);
}
