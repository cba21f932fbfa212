#include "core/name/linux/holding.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/base/process.h"
#include "core/heap.h"
#include "core/name/linux/tickets.h"
#include "os/linux/shm.h"
#include "os/probe.h"
#include "os/system.h"

/* The exclusive lock is held for microseconds, unless its owner has been stopped. */
#define LOCK_TIMEOUT (5 * SHS_SECOND)

static int fail_absent(const char *name) {
  return shs_fail(ENOENT, "nothing is shared under the name '%s'", name);
}

static int fail_to(int status, const char *verb, const char *name) {
  return status == -ENOENT ? fail_absent(name)
                           : shs_fail_system(status, "cannot %s the name '%s'", verb, name);
}

static int read_header(struct shs_segment_file *file) {
  memset(&file->header, 0, sizeof file->header);
  int status =
      file->info.regular ? shs_os_shm_read(file->fd, 0, &file->header, sizeof file->header) : 0;
  if (status < 0)
    return fail_to(status, "read", file->name);
  return shs_segment_recognise(file->name, &file->header);
}

static int check_owner(const struct shs_segment_file *file) {
  if (file->info.uid == shs_os_uid())
    return 0;
  return shs_fail(EACCES, "the name '%s' belongs to another user (uid %" PRIu32 ")", file->name,
                  file->info.uid);
}

static int explain_refusal(struct shs_segment_file *file, int status) {
  if (status == -ENOENT || shs_os_shm_info(file->name, &file->info) < 0)
    return fail_to(status, "open", file->name);
  if (check_owner(file) < 0)
    return -EACCES;
  return file->info.regular ? fail_to(status, "open", file->name) : read_header(file);
}

int shs_segment_open(const char *name, struct shs_segment_file *file) {
  *file = (struct shs_segment_file){.name = name, .fd = shs_os_shm_open(name)};
  if (file->fd < 0)
    return explain_refusal(file, file->fd);
  int status = shs_os_file_info(file->fd, &file->info);
  status = status < 0 ? fail_to(status, "open", name) : check_owner(file);
  if (status == 0)
    status = read_header(file);
  if (status < 0)
    shs_segment_close(file);
  return status;
}

void shs_segment_close(struct shs_segment_file *file) {
  shs_os_close(file->fd);
  file->fd = -1;
}

static int try_lock(struct shs_segment_file *file, enum shs_file_lock lock) {
  int status = shs_os_file_lock(file->fd, lock);
  if (status == 0 || status == -EAGAIN)
    file->locked = status == 0;
  return status;
}

/* Closing would not do: a child that another thread forked meanwhile has the descriptor too. */
static void unlock(struct shs_segment_file *file) {
  if (file->locked)
    (void)shs_os_file_lock(file->fd, SHS_UNLOCKED);
  file->locked = false;
}

int shs_segment_read_trailer(const struct shs_segment_file *file,
                             struct shs_segment_trailer *trailer) {
  memset(trailer, 0, sizeof *trailer);
  int status = shs_segment_check_size(file->name, &file->header, file->info.size);
  if (status < 0)
    return status;
  uint64_t offset = shs_segment_trailer_offset(file->header.bytes);
  status = shs_os_shm_read(file->fd, offset, trailer, sizeof *trailer);
  return status < 0 ? fail_to(status, "read", file->name) : 0;
}

static int check_still_named(const struct shs_segment_file *file) {
  struct shs_file_info named;
  int status = shs_os_shm_info(file->name, &named);
  if (status == 0 && named.inode != file->info.inode)
    status = -ENOENT;
  return status < 0 ? fail_to(status, "check", file->name) : 0;
}

/* With no census, a ticket's queue is assumed to exist. That is nearly always so, and slow to
 * check. */
static enum shs_ticket_standing best_ticket(const struct shs_ticket *tickets,
                                            struct shs_census *census) {
  enum shs_ticket_standing best = SHS_TICKET_VOID;
  for (int i = 0; i < SHS_TICKETS && best != SHS_TICKET_VALID; i++) {
    bool queued = shs_ticket_keeper(&tickets[i]) == SHS_KEEPER_QUEUE &&
                  (census == NULL || shs_census_has_object(census, tickets[i].queue) != 0);
    enum shs_ticket_standing standing =
        queued ? SHS_TICKET_VALID : shs_ticket_standing(&tickets[i]);
    best = standing > best ? standing : best;
  }
  return best;
}

/* PyTorch takes no lock. A manager takes one for it, but the manager may have been killed. */
static bool is_mapped_by_pytorch(const struct shs_segment_file *file, struct shs_census *census) {
  if (file->header.count <= 1)
    return false;
  struct shs_census own = {0};
  bool mapped = shs_census_holders(census != NULL ? census : &own, file->info.inode, NULL) != 0;
  shs_census_end(&own);
  return mapped;
}

/* Finds the name's state. The lock is exclusive here, so no holder can change what this reads. */
static int judge(struct shs_segment_file *file, struct shs_census *census) {
  SHS_ASSERT(file->locked);
  const struct shs_segment_header *header = &file->header;
  struct shs_segment_trailer trailer;
  int status = read_header(file);
  if (status < 0)
    return status;
  if (is_mapped_by_pytorch(file, census))
    return SHS_NAME_HELD;
  if (header->flags & SHS_SEGMENT_PERSISTS)
    return SHS_NAME_PERSISTENT;
  /* A segment that was cut has no tickets, and nothing that a message could use. */
  status = shs_segment_read_trailer(file, &trailer);
  if (status < 0 && status != -EBADMSG)
    return status;
  enum shs_ticket_standing ticket = best_ticket(trailer.tickets, census);
  if (ticket == SHS_TICKET_VALID)
    return SHS_NAME_IN_MESSAGE;
  bool awaited = ticket == SHS_TICKET_LAPSING || header->increfs > 0 ||
                 header->count > 1 + (int64_t)header->lost;
  int64_t unheld_for;
  if (__builtin_sub_overflow(shs_os_now(), header->held_at, &unheld_for))
    return SHS_NAME_DEAD;
  return awaited && unheld_for < header->grace ? SHS_NAME_IN_GRACE : SHS_NAME_DEAD;
}

/* Leaves the exclusive lock taken, if it was free. */
static int lock_and_judge(struct shs_segment_file *file, struct shs_census *census) {
  int status = try_lock(file, SHS_LOCK_EXCLUSIVE);
  if (status < 0)
    return status == -EAGAIN ? SHS_NAME_HELD : fail_to(status, "lock", file->name);
  SHS_STEP("name.judging");
  return judge(file, census);
}

static int unlink_locked(const struct shs_segment_file *file) {
  SHS_ASSERT(file->locked);
  int status = check_still_named(file);
  if (status < 0)
    return status;
  SHS_STEP("name.unlinking");
  status = shs_os_shm_unlink(file->name);
  SHS_STEP("name.unlinked");
  return status < 0 ? fail_to(status, "remove", file->name) : 0;
}

/* Removes a name that nobody holds. If it is a queue, its messages can no longer be received, so
 * their tickets on other names are dropped. */
static int remove_unheld(const struct shs_segment_file *file) {
  int status = unlink_locked(file);
  if (status == 0 && (file->header.flags & SHS_SEGMENT_KEEPS_OTHERS))
    shs_segment_drop_queued(file->info.inode, NULL);
  return status;
}

static int lock_and_collect(struct shs_segment_file *file, struct shs_census *census) {
  int state = lock_and_judge(file, census);
  int status = state == SHS_NAME_DEAD ? remove_unheld(file) : 0;
  return status < 0 ? status : state;
}

int shs_segment_state(struct shs_segment_file *file, struct shs_census *census) {
  int state = lock_and_judge(file, census);
  unlock(file);
  return state;
}

static void mark_held(const struct shs_segment_file *file) {
  int64_t now = shs_os_now();
  (void)shs_os_shm_write(file->fd, offsetof(struct shs_segment_header, held_at), &now, sizeof now);
}

int shs_segment_collect(struct shs_segment_file *file, struct shs_census *census) {
  int state = lock_and_collect(file, census);
  unlock(file);
  if ((state == SHS_NAME_HELD || state == SHS_NAME_IN_MESSAGE) && census != NULL)
    mark_held(file);
  return state;
}

static int lock_shared(struct shs_segment_file *file) {
  int64_t bound = shs_heap_lock_timeout();
  int64_t deadline = shs_os_now() + (bound < LOCK_TIMEOUT ? bound : LOCK_TIMEOUT);
  for (int64_t pause = 20 * SHS_MICROSECOND;; pause += pause < SHS_MILLISECOND ? pause : 0) {
    int status = try_lock(file, SHS_LOCK_SHARED);
    if (status != -EAGAIN)
      return status < 0 ? fail_to(status, "lock", file->name) : 0;
    if (shs_os_now() > deadline)
      return shs_fail(EBUSY, "the name '%s' is locked by a process that does not go on",
                      file->name);
    (void)shs_os_sleep_until(shs_os_now() + pause);
  }
}

int shs_segment_collect_after_waiting(struct shs_segment_file *file) {
  int status = lock_shared(file);
  if (status == 0)
    status = check_still_named(file);
  if (status == 0)
    return shs_segment_collect(file, NULL);
  unlock(file);
  return status;
}

int shs_segment_remove(struct shs_segment_file *file) {
  int status;
  if (try_lock(file, SHS_LOCK_EXCLUSIVE) == 0)
    status = remove_unheld(file);
  else if ((status = lock_shared(file)) == 0)
    status = unlink_locked(file);
  unlock(file);
  return status;
}

struct round {
  int (*visit)(struct shs_segment_file *, struct shs_census *, void *context);
  void *context;
  struct shs_census census;
};

static int visit_if_ours(const char *name, uint64_t inode, void *context) {
  struct round *round = context;
  struct shs_segment_file file;
  (void)inode;
  int status = shs_segment_open(name, &file);
  if (status < 0)
    return status == -EMFILE || status == -ENFILE || status == -ENOMEM ? status : 0;
  status = round->visit(&file, &round->census, round->context);
  shs_segment_close(&file);
  return status;
}

int shs_segment_each(int (*visit)(struct shs_segment_file *, struct shs_census *, void *context),
                     void *context) {
  struct round round = {.visit = visit, .context = context};
  int status = shs_os_shm_each(visit_if_ours, &round);
  shs_census_end(&round.census);
  return status < 0 ? shs_fail_system(status, "cannot go through " SHS_SHM_MOUNT) : 0;
}

/* Cheaper than check_still_named, and enough for a holder, which removes nothing. */
static int check_still_linked(struct shs_segment_file *file) {
  int status = shs_os_file_info(file->fd, &file->info);
  if (status == 0 && file->info.links == 0)
    status = -ENOENT;
  return status < 0 ? fail_to(status, "check", file->name) : 0;
}

static int lock_and_map(struct shs_segment_file *file, void **address) {
  int status = lock_and_collect(file, NULL);
  if (status < 0 || status == SHS_NAME_DEAD)
    return status < 0 ? status : fail_absent(file->name);
  if ((status = lock_shared(file)) < 0 || (status = check_still_linked(file)) < 0 ||
      (status = shs_segment_check_size(file->name, &file->header, file->info.size)) < 0)
    return status;
  SHS_STEP("name.locked");
  status = shs_os_map(shs_handle_of(file->fd), 0, shs_segment_size(file->header.bytes),
                      SHS_MAP_SHARED, address);
  return status < 0 ? fail_to(status, "map", file->name) : 0;
}

int shs_segment_hold(struct shs_segment_file *file, struct shs_held_segment *segment) {
  void *address = NULL;
  int status = lock_and_map(file, &address);
  if (status < 0)
    unlock(file);
  shs_segment_close(file);
  if (status < 0)
    return status;
  *segment = (struct shs_held_segment){.header = address,
                                       .id = file->header.id,
                                       .inode = file->info.inode,
                                       .bytes = file->header.bytes};
  (void)snprintf(segment->name, sizeof segment->name, "%s", file->name);
  return 0;
}

/* Opens the name if it still leads to this segment, and starts the grace period. The header is not
 * read, since a holder that is not the last has no need of it. */
static bool reopen_to_leave(const struct shs_held_segment *segment, struct shs_segment_file *file) {
  *file = (struct shs_segment_file){.name = segment->name, .fd = shs_os_shm_open(segment->name)};
  /* The mapping would fault if another program had cut the file to nothing. */
  if (file->fd < 0 || shs_os_file_info(file->fd, &file->info) < 0 ||
      file->info.inode != segment->inode || file->info.size == 0)
    return false;
  segment->header->held_at = shs_os_now();
  return true;
}

bool shs_segment_unlock(struct shs_held_segment *segment) {
  struct shs_segment_file file;
  if (reopen_to_leave(segment, &file) &&
      shs_os_shm_remap(file.fd, segment->header, shs_segment_size(segment->bytes)) == 0) {
    segment->was_last = lock_and_judge(&file, NULL) == SHS_NAME_DEAD && unlink_locked(&file) == 0;
    unlock(&file);
  }
  shs_segment_close(&file);
  return segment->was_last;
}

void shs_segment_release(struct shs_held_segment *segment) {
  /* This often tidies up after a failure, whose message has yet to be read. */
  struct shs_saved_error saved;
  shs_error_save(&saved);
  struct shs_segment_file file;
  bool named = reopen_to_leave(segment, &file);
  shs_os_unmap(segment->header, shs_segment_size(segment->bytes));
  segment->header = NULL;
  SHS_STEP("name.unmapped");
  if (named)
    (void)shs_segment_collect(&file, NULL);
  shs_segment_close(&file);
  if (segment->was_last)
    shs_segment_drop_queued(segment->inode, NULL);
  shs_error_restore(&saved);
}

void shs_segment_drop_ticket(const struct shs_segment_file *file, struct shs_ticket_id ticket) {
  struct shs_held_segment mapped = {.bytes = file->header.bytes};
  size_t size = shs_segment_size(mapped.bytes);
  void *address;
  if (shs_segment_check_size(file->name, &file->header, file->info.size) < 0 ||
      shs_os_map(shs_handle_of(file->fd), 0, size, SHS_MAP_SHARED, &address) < 0)
    return;
  mapped.header = address;
  shs_ticket_drop(shs_segment_trailer_of(&mapped)->tickets, ticket);
  shs_os_unmap(address, size);
}

void shs_segment_renew_grace(const struct shs_held_segment *segment) {
  segment->header->grace = shs_grace();
  segment->header->held_at = shs_os_now();
}

struct queue_end {
  uint64_t queue;
  const uint32_t *tag;
};

static int drop_queued_in(struct shs_segment_file *file, struct shs_census *census, void *context) {
  const struct queue_end *end = context;
  struct shs_segment_trailer trailer;
  struct shs_held_segment segment;
  bool queued = false;
  (void)census;
  if (file->info.inode == end->queue || shs_segment_read_trailer(file, &trailer) < 0)
    return 0;
  for (int i = 0; i < SHS_TICKETS; i++)
    queued |= trailer.tickets[i].state != 0 && trailer.tickets[i].queue == end->queue;
  if (queued && shs_segment_hold(file, &segment) == 0) {
    shs_tickets_drop_queued(shs_segment_trailer_of(&segment)->tickets, end->queue, end->tag);
    shs_segment_release(&segment);
  }
  return 0;
}

void shs_segment_drop_queued(uint64_t queue, const uint32_t *tag) {
  struct queue_end end = {queue, tag};
  (void)shs_segment_each(drop_queued_in, &end);
}
