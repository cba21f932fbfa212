/* iceoryx: a number published to another process, which publishes it back. The receivers either
 * poll or block in a wait set. This answers the protocol of peer.lua, and runs its own RouDi. */
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <iceoryx_binding_c/api.h>

enum { POLLING, WAIT_SET, FORMS };
enum { END_OF_TURN = 0, MOST_LATENCIES = 100000 };

/* Each form has its own ports, since a subscriber in a wait set costs its publisher a wake-up. */
typedef struct {
  iox_pub_storage_t publisher_storage;
  iox_sub_storage_t subscriber_storage;
  iox_ws_storage_t wait_set_storage;
  iox_pub_t publisher;
  iox_sub_t subscriber;
  iox_ws_t wait_set;
} endpoint;

static endpoint endpoints[FORMS];

static void check(bool ok, const char *what) {
  if (!ok) {
    fprintf(stderr, "iceoryx: cannot %s\n", what);
    _exit(1);
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void open_endpoint(endpoint *end, int form, const char *sends, const char *receives) {
  const char *instance = form == POLLING ? "polling" : "wait set";
  iox_pub_options_t publishing;
  iox_sub_options_t subscribing;
  iox_pub_options_init(&publishing);
  iox_sub_options_init(&subscribing);
  end->publisher = iox_pub_init(&end->publisher_storage, "bench", instance, sends, &publishing);
  end->subscriber =
      iox_sub_init(&end->subscriber_storage, "bench", instance, receives, &subscribing);
  if (form == WAIT_SET) {
    end->wait_set = iox_ws_init(&end->wait_set_storage);
    check(iox_ws_attach_subscriber_state(end->wait_set, end->subscriber, SubscriberState_HAS_DATA,
                                         0, NULL) == WaitSetResult_SUCCESS,
          "attach to a wait set");
  }
}

static void connect_as(const char *name, const char *other) {
  iox_set_loglevel(Iceoryx_LogLevel_Error);
  iox_runtime_init(name);
  for (int form = 0; form < FORMS; form++)
    open_endpoint(&endpoints[form], form, name, other);
  for (int form = 0; form < FORMS; form++)
    while (!iox_pub_has_subscribers(endpoints[form].publisher))
      usleep(1000);
}

static void send_number(const endpoint *end, uint64_t number) {
  void *chunk;
  check(iox_pub_loan_chunk(end->publisher, &chunk, sizeof number) == AllocationResult_SUCCESS,
        "loan a chunk");
  memcpy(chunk, &number, sizeof number);
  iox_pub_publish_chunk(end->publisher, chunk);
}

static uint64_t receive_number(const endpoint *end) {
  const void *chunk;
  uint64_t number, missed;
  do {
    iox_notification_info_t notification;
    if (end->wait_set)
      iox_ws_wait(end->wait_set, &notification, 1, &missed);
  } while (iox_sub_take_chunk(end->subscriber, &chunk) != ChunkReceiveResult_SUCCESS);
  memcpy(&number, chunk, sizeof number);
  iox_sub_release_chunk(end->subscriber, chunk);
  return number;
}

/* Between turns it sleeps on a pipe, so that its polling takes no core from another case. */
static void echo(int turns) {
  connect_as("server", "client");
  unsigned char form;
  while (read(turns, &form, 1) == 1) {
    uint64_t number;
    do {
      number = receive_number(&endpoints[form]);
      send_number(&endpoints[form], number);
    } while (number != END_OF_TURN);
  }
}

static void round_trip(const endpoint *end, uint64_t number) {
  send_number(end, number);
  check(receive_number(end) == number, "get the number back");
}

static double time_trips(const endpoint *end, double times) {
  double started = now();
  for (uint64_t number = (uint64_t)times; number > 0; number--)
    round_trip(end, number);
  return now() - started;
}

static int by_value(const void *a, const void *b) {
  double first = *(const double *)a, second = *(const double *)b;
  return (first > second) - (first < second);
}

static double p99(const endpoint *end, double seconds) {
  static double times[MOST_LATENCIES];
  double deadline = now() + seconds;
  size_t count = 0;
  do
    times[count++] = time_trips(end, 1);
  while (count < MOST_LATENCIES && now() < deadline);
  qsort(times, count, sizeof *times, by_value);
  return times[(size_t)ceil(0.99 * (double)count) - 1];
}

static void answer(char *line, int turns) {
  const char *verb = strsep(&line, "\t"), *work = strsep(&line, "\t");
  if (strcmp(verb, "run") != 0 && strcmp(verb, "p99") != 0) {
    puts(strcmp(verb, "list") == 0 ? "publish and subscribe" : "ok");
    return;
  }
  unsigned char form = strcmp(work, "polling") == 0 ? POLLING : WAIT_SET;
  const endpoint *end = &endpoints[form];
  double amount = strtod(strrchr(line, '\t'), NULL);
  check(write(turns, &form, 1) == 1, "wake the server");
  round_trip(end, 1); /* Waking from the pipe is no cost of iceoryx's. */
  double seconds = strcmp(verb, "run") == 0 ? time_trips(end, amount) : p99(end, amount);
  round_trip(end, END_OF_TURN);
  printf("%.9g\n", seconds);
}

static pid_t fork_dependant(void) {
  pid_t pid = fork();
  check(pid >= 0, "fork");
  if (pid == 0)
    prctl(PR_SET_PDEATHSIG, SIGTERM);
  return pid;
}

/* The pipe stays open, for RouDi to write its farewell to. */
static pid_t start_roudi(void) {
  int output[2];
  check(pipe(output) == 0, "make a pipe");
  pid_t pid = fork_dependant();
  if (pid == 0) {
    dup2(output[1], STDOUT_FILENO);
    execlp("iox-roudi", "iox-roudi", "--monitoring-mode=off", "--log-level=error", (char *)NULL);
    check(false, "run iox-roudi");
  }
  close(output[1]);
  FILE *said = fdopen(output[0], "r");
  char line[256];
  do
    check(said && fgets(line, sizeof line, said), "start RouDi");
  while (!strstr(line, "RouDi is ready"));
  return pid;
}

static void run_client(void) {
  int turns[2];
  check(pipe(turns) == 0, "make a pipe");
  pid_t server = fork_dependant();
  if (server == 0) {
    close(turns[1]);
    echo(turns[0]);
    return;
  }
  connect_as("client", "server");
  puts(ICEORYX_VERSION);
  char line[256];
  while (fgets(line, sizeof line, stdin))
    answer(line, turns[1]);
  close(turns[1]);
  waitpid(server, NULL, 0);
}

/* A runtime signs off as its process exits, so RouDi is stopped by a process that has none. */
int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  pid_t roudi = start_roudi(), client = fork_dependant();
  if (client == 0) {
    run_client();
    return 0;
  }
  int status;
  check(waitpid(client, &status, 0) == client, "wait for the client");
  kill(roudi, SIGTERM);
  waitpid(roudi, NULL, 0);
  return status != 0;
}
