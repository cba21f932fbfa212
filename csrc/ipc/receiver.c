#include "ipc/receiver.h"

#include "os/notifier.h"
#include "os/sync.h"

enum orders { REST, WATCH, STOP };

/* The receivers that have threads, in lists by their memory. */
#define LIST_BITS 6
static struct shs_receiver *lists[1 << LIST_BITS];

/* Held while a thread is started, which cannot be done under the process lock. */
static struct shs_os_lock starting = SHS_OS_LOCK_INIT;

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
  starting = (struct shs_os_lock)SHS_OS_LOCK_INIT;
  for (size_t i = 0; i < 1 << LIST_BITS; i++) {
    for (struct shs_receiver *receiver; (receiver = lists[i]) != NULL;) {
      unlist(receiver);
      close_descriptor(receiver);
      receiver->selector = SHS_NO_HANDLE;
      receiver->orders = REST;
      receiver->has_thread = false;
    }
  }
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
  if (has_news ||
      !(shs_os_handle_is_set(receiver->descriptor) || shs_os_handle_is_set(receiver->selector)))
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
  static struct shs_fork_hooks hooks = {.in_child = forget_watches};
  shs_process_lock();
  shs_process_on_fork(&hooks);
  enlist(receiver);
  shs_process_unlock();
  int status = shs_os_thread_start(&receiver->thread, obey_orders, receiver);
  receiver->has_thread = status == 0;
  if (status == 0)
    return 0;
  shs_process_lock();
  unlist(receiver);
  shs_process_unlock();
  return shs_fail(-status,
                  "cannot start the thread that watches a channel or topic: the limits are "
                  "free memory and the number of processes (ulimit -u)");
}

static int need_thread(struct shs_receiver *receiver) {
  if (receiver->has_thread)
    return 0;
  shs_os_lock(&starting);
  int status = receiver->has_thread ? 0 : start_thread(receiver);
  shs_os_unlock(&starting);
  return status;
}

/* The thread may be just about to wait on the event, and would then miss one rousing. */
static void stop_thread(struct shs_receiver *receiver) {
  shs_process_lock();
  receiver->orders = STOP;
  unlist(receiver);
  close_descriptor(receiver);
  shs_process_unlock();
  (void)shs_os_wake(&receiver->orders, 1);
  while (!receiver->has_stopped) {
    shs_event_rouse(receiver->source->event(receiver->memory));
    (void)shs_os_wait(&receiver->has_stopped, false, shs_os_now() + SHS_MILLISECOND);
  }
  shs_os_thread_join(&receiver->thread);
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
  if (receiver->has_thread)
    stop_thread(receiver);
  shs_os_free(receiver);
}

bool shs_receiver_has_news(const struct shs_receiver *receiver) {
  shs_process_lock();
  bool has_news = receiver->source->has_news(receiver);
  shs_process_unlock();
  return has_news;
}

int shs_receiver_descriptor(struct shs_receiver *receiver, struct shs_os_handle *descriptor) {
  int status = need_thread(receiver);
  if (status < 0)
    return status;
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

/* When a select ends, the thread goes on waiting. The next select then has nothing to do for it. */
int shs_receiver_select(struct shs_receiver *receiver, struct shs_os_handle selector) {
  bool begins = shs_os_handle_is_set(selector);
  int status = begins ? need_thread(receiver) : 0;
  if (status < 0)
    return status;
  shs_process_lock();
  receiver->selector = selector;
  if (begins)
    update(receiver);
  shs_process_unlock();
  return 0;
}
