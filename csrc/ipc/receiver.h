/* A receiver is what one object keeps, in private memory, about the channel or topic that it
 * receives from: its place in a topic, and its descriptor for event loops.
 *
 * No system can wait for a word of shared memory together with a descriptor, and not every one can
 * wait for several words. So a receiver that is *watched*, through its descriptor or by a select,
 * has a thread. That waits on the source's event as any blocked receive does, and then sets a
 * notifier. Senders need not know of it, and a sender's death cannot lose its wake-up. */
#ifndef SHS_IPC_RECEIVER_H
#define SHS_IPC_RECEIVER_H

#include "core/storage.h"
#include "ipc/event.h"
#include "os/handle.h"
#include "os/thread.h"

struct shs_receiver;

/* What differs between channels and topics. */
struct shs_source {
  /* The event that changes when news comes from another process. */
  struct shs_event *(*event)(const struct shs_memory *memory);
  /* Whether a receive would give something at once. The process lock is held. */
  bool (*has_news)(const struct shs_receiver *receiver);
};

struct shs_receiver {
  struct shs_memory *memory; /* held by the object */
  const struct shs_source *source;
  _Atomic uint64_t given; /* in a topic, the number of the last message received */

  /* The rest changes under the process lock. */
  struct shs_os_handle descriptor; /* a notifier, once one is asked for */
  bool is_readable;
  struct shs_os_handle selector; /* the notifier of a select that is sleeping */
  uint64_t selected_at;          /* counted in selects */
  _Atomic uint32_t orders;       /* for the thread */
  _Atomic uint32_t has_stopped;
  _Atomic bool has_thread;
  struct shs_os_thread thread;
  struct shs_receiver *next, **link; /* in the list of those with threads */
};

/* NULL, with a message, if memory is out. */
struct shs_receiver *shs_receiver_new(struct shs_memory *memory, const struct shs_source *source);
/* Ends its thread and closes its descriptor. Call it while the memory is still held. */
void shs_receiver_free(struct shs_receiver *receiver);

bool shs_receiver_has_news(const struct shs_receiver *receiver);
/* Readable from when there is news until a receive times out. A forked child has to ask anew. */
int shs_receiver_descriptor(struct shs_receiver *receiver, struct shs_os_handle *descriptor);

/* Between these two, `selector` is set when there is news, which may be now. */
int shs_receiver_begin_select(struct shs_receiver *receiver, struct shs_os_handle selector);
void shs_receiver_end_select(struct shs_receiver *receiver);
/* Bounds the threads that earlier selects have left. Call it once all of a list has begun. */
void shs_receivers_end_surplus_threads(void);

void shs_receivers_update_watched(const struct shs_memory *memory, bool has_timed_out);
/* Brings the descriptors of this process up to date at once. Call it after making news. */
static inline void shs_receivers_update(const struct shs_memory *memory) {
  if (shs_memory_has(memory, SHS_MEMORY_WATCHED))
    shs_receivers_update_watched(memory, false);
}

/* The same, after a receive has timed out. If news has come since, a descriptor that is readable
 * already is set again, for an edge-triggered loop would otherwise never hear of it. */
static inline void shs_receivers_note_timeout(const struct shs_memory *memory) {
  if (shs_memory_has(memory, SHS_MEMORY_WATCHED))
    shs_receivers_update_watched(memory, true);
}

#endif
