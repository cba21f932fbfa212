#include "ipc/receiver.h"

#include "os/notifier.h"
#include "os/sync.h"

enum orders { REST, WATCH, STOP };

/* The most threads that are kept in case their receivers are selected again. Lua's collector knows
 * nothing of threads, and can leave thousands of dropped objects before it runs. */
#define MOST_IDLE_THREADS 64

/* The receivers that have threads, in lists by their memory. */
#define LIST_BITS 6
static struct shs_receiver *lists[1 << LIST_BITS];

/* Held to start or stop a thread, which cannot be done under the process lock, and to give one
 * work, so that it is not stopped as idle meanwhile. */
static struct shs_os_lock threads_lock = SHS_OS_LOCK_INIT;
static bool has_new_thread; /* since idle ones were last counted */
static uint64_t selects;    /* under the process lock */

static struct shs_receiver **list_for(const struct shs_memory *memory) {
  return &lists[((uintptr_t)memory * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - LIST_BITS)];
}

static void enlist(struct shs_receiver *receiver) {
  receiver->link = list_for(receiver->memory);
  receiver->next = *receiver->link;
  if (receiver->next != NULL)
    receiver->next->link = &receiver->next;
  *receiver->link = receiver;
  shs_memory_mark(receiver->memory, SHS_MEMORY_WATCHED);
}

static void unlist(struct shs_receiver *receiver) {
  *receiver->link = receiver->next;
  if (receiver->next != NULL)
    receiver->next->link = receiver->link;
  const struct shs_receiver *other = *list_for(receiver->memory);
  while (other != NULL && other->memory != receiver->memory)
    other = other->next;
  if (other == NULL)
    atomic_fetch_and(&receiver->memory->flags, ~(uint32_t)SHS_MEMORY_WATCHED);
}

static void close_descriptor(struct shs_receiver *receiver) {
  shs_usage.descriptors -= shs_os_handle_is_set(receiver->descriptor);
  shs_os_handle_close(&receiver->descriptor);
  receiver->is_readable = false;
}

/* A child has none of the threads, and must not clear its parent's notifiers. */
static void forget_watches(void) {
  threads_lock = (struct shs_os_lock)SHS_OS_LOCK_INIT;
  for (size_t i = 0; i < 1 << LIST_BITS; i++) {
    for (struct shs_receiver *receiver; (receiver = lists[i]) != NULL;) {
      unlist(receiver);
      close_descriptor(receiver);
      receiver->selector = SHS_NO_HANDLE;
      receiver->has_thread = false;
    }
  }
}

__attribute__((constructor)) static void watch_forks(void) {
  static struct shs_fork_hooks hooks = {.in_child = forget_watches};
  shs_process_lock();
  shs_process_on_fork(&hooks);
  shs_process_unlock();
}

static bool is_idle(const struct shs_receiver *receiver) {
  return !shs_os_handle_is_set(receiver->descriptor) && !shs_os_handle_is_set(receiver->selector);
}

static void set_readable(struct shs_receiver *receiver, bool is_readable) {
  if (!shs_os_handle_is_set(receiver->descriptor) || receiver->is_readable == is_readable)
    return;
  receiver->is_readable = is_readable;
  if (is_readable)
    shs_os_notifier_set(receiver->descriptor);
  else
    (void)shs_os_notifier_clear(receiver->descriptor);
}

/* Tells of news, or has the thread wait for some if anyone is to be told. The lock keeps a late
 * call from making the descriptor readable for a message that has been received since. */
static void update(struct shs_receiver *receiver) {
  SHS_ASSERT(shs_process_has_lock());
  if (receiver->orders == STOP)
    return;
  bool has_news = receiver->source->has_news(receiver);
  set_readable(receiver, has_news);
  if (has_news && shs_os_handle_is_set(receiver->selector)) {
    shs_os_notifier_set(receiver->selector);
    receiver->selector = SHS_NO_HANDLE;
  }
  if (has_news || is_idle(receiver))
    receiver->orders = REST;
  else if (atomic_exchange(&receiver->orders, WATCH) == REST)
    (void)shs_os_wake(&receiver->orders, 1);
}

void shs_receivers_update_watched(const struct shs_memory *memory, bool has_timed_out) {
  shs_process_lock();
  for (struct shs_receiver *receiver = *list_for(memory); receiver != NULL;
       receiver = receiver->next) {
    if (receiver->memory != memory)
      continue;
    bool was_readable = receiver->is_readable;
    update(receiver);
    if (has_timed_out && was_readable && receiver->is_readable)
      shs_os_notifier_set(receiver->descriptor);
  }
  shs_process_unlock();
}

static void watch(struct shs_receiver *receiver) {
  struct shs_event *event = receiver->source->event(receiver->memory);
  struct shs_wait wait = {.deadline = SHS_FOREVER, .never_spins = true};
  for (;;) {
    uint32_t seen = shs_event_read(event);
    shs_process_lock();
    update(receiver);
    shs_process_unlock();
    if (receiver->orders != WATCH)
      break;
    (void)shs_event_await(event, seen, &wait);
  }
  /* This thread takes no message, so it passes on any wake-up that it was given. */
  shs_event_wake_one(event);
}

static void obey_orders(void *context) {
  struct shs_receiver *receiver = context;
  for (uint32_t orders; (orders = receiver->orders) != STOP;) {
    if (orders == WATCH)
      watch(receiver);
    else
      (void)shs_os_wait(&receiver->orders, REST, SHS_FOREVER);
  }
  receiver->has_stopped = true;
  (void)shs_os_wake(&receiver->has_stopped, 1);
}

/* It is listed first, so that a fork from another thread cannot miss it. */
static int start_thread(struct shs_receiver *receiver) {
  shs_process_lock();
  receiver->orders = REST;
  receiver->has_stopped = false;
  enlist(receiver);
  shs_process_unlock();
  int status = shs_os_thread_start(&receiver->thread, obey_orders, receiver);
  receiver->has_thread = status == 0;
  has_new_thread = true;
  if (status == 0)
    return 0;
  shs_process_lock();
  unlist(receiver);
  shs_process_unlock();
  return shs_fail(-status,
                  "cannot start the thread that watches a channel or topic: the limits are "
                  "free memory and the number of processes (ulimit -u)");
}

/* The thread may be just about to wait on the event, and would then miss one rousing. That wakes
 * every waiter, so it is spared at first if the thread should be at rest. */
static void stop_thread(struct shs_receiver *receiver) {
  shs_process_lock();
  bool rouses = atomic_exchange(&receiver->orders, STOP) == WATCH;
  close_descriptor(receiver);
  shs_process_unlock();
  (void)shs_os_wake(&receiver->orders, 1);
  for (; !receiver->has_stopped; rouses = true) {
    if (rouses)
      shs_event_rouse(receiver->source->event(receiver->memory));
    (void)shs_os_wait(&receiver->has_stopped, false, shs_os_now() + SHS_MILLISECOND);
  }
  shs_os_thread_join(&receiver->thread);
  /* Only now may the memory move. */
  shs_process_lock();
  receiver->has_thread = false;
  unlist(receiver);
  shs_process_unlock();
}

/* The idle receiver that was selected longest ago, if there are too many. */
static struct shs_receiver *find_surplus(void) {
  struct shs_receiver *oldest = NULL;
  size_t count = 0;
  shs_process_lock();
  for (size_t i = 0; i < 1 << LIST_BITS; i++) {
    for (struct shs_receiver *receiver = lists[i]; receiver != NULL; receiver = receiver->next) {
      count += is_idle(receiver);
      if (is_idle(receiver) && (oldest == NULL || receiver->selected_at < oldest->selected_at))
        oldest = receiver;
    }
  }
  shs_process_unlock();
  return count > MOST_IDLE_THREADS ? oldest : NULL;
}

void shs_receivers_end_surplus_threads(void) {
  shs_os_lock(&threads_lock);
  for (struct shs_receiver *receiver; has_new_thread && (receiver = find_surplus()) != NULL;)
    stop_thread(receiver);
  has_new_thread = false;
  shs_os_unlock(&threads_lock);
}

struct shs_receiver *shs_receiver_new(struct shs_memory *memory, const struct shs_source *source) {
  struct shs_receiver *receiver = shs_os_alloc_zeroed(1, sizeof *receiver);
  if (receiver == NULL) {
    shs_error_set_system(-ENOMEM, "out of memory: cannot keep track of a channel or topic");
    return NULL;
  }
  receiver->memory = memory;
  receiver->source = source;
  return receiver;
}

void shs_receiver_free(struct shs_receiver *receiver) {
  shs_os_lock(&threads_lock);
  if (receiver->has_thread)
    stop_thread(receiver);
  shs_os_unlock(&threads_lock);
  shs_os_free(receiver);
}

bool shs_receiver_has_news(const struct shs_receiver *receiver) {
  shs_process_lock();
  bool has_news = receiver->source->has_news(receiver);
  shs_process_unlock();
  return has_news;
}

static int open_descriptor(struct shs_receiver *receiver, struct shs_os_handle *descriptor) {
  int status = 0;
  shs_process_lock();
  if (!shs_os_handle_is_set(receiver->descriptor)) {
    status = shs_os_notifier_open(&receiver->descriptor);
    shs_usage.descriptors += status == 0;
    update(receiver);
  }
  *descriptor = receiver->descriptor;
  shs_process_unlock();
  return status < 0 ? shs_fail_system(status, "cannot make a descriptor to watch") : 0;
}

int shs_receiver_descriptor(struct shs_receiver *receiver, struct shs_os_handle *descriptor) {
  shs_os_lock(&threads_lock);
  int status = receiver->has_thread ? 0 : start_thread(receiver);
  if (status == 0)
    status = open_descriptor(receiver, descriptor);
  shs_os_unlock(&threads_lock);
  return status;
}

int shs_receiver_begin_select(struct shs_receiver *receiver, struct shs_os_handle selector) {
  shs_os_lock(&threads_lock);
  int status = receiver->has_thread ? 0 : start_thread(receiver);
  if (status == 0) {
    shs_process_lock();
    receiver->selector = selector;
    receiver->selected_at = ++selects;
    update(receiver);
    shs_process_unlock();
  }
  shs_os_unlock(&threads_lock);
  return status;
}

/* The thread goes on waiting, so that the next select has nothing to do for it. */
void shs_receiver_end_select(struct shs_receiver *receiver) {
  shs_process_lock();
  receiver->selector = SHS_NO_HANDLE;
  shs_process_unlock();
}
