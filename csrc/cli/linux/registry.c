#include "cli/linux/registry.h"

#include <errno.h>
#include <stdio.h>

#include "core/name/linux/holding.h"
#include "core/name/linux/manager.h"
#include "os/linux/shm.h"
#include "os/probe.h"

/* More than a process can map, so only a client that has gone wrong gets here. */
#define MOST_REGISTRATIONS (1 << 20)
#define PYTORCH_PREFIX "torch_"

struct registration {
  struct registration *next;
  size_t rank; /* at least the length of the list from here */
  /* For a segment of ours. Otherwise only `name` is set. */
  struct shs_held_segment segment;
};

/* A segment of PyTorch's that was still there when a client let go of it. */
struct leftover {
  struct leftover *next;
  uint64_t inode;
  int64_t held_at;
  int32_t lost; /* the part of its count that clients died with */
  char name[sizeof((struct shs_manager_request *)0)->name];
};

static struct leftover *leftovers;

int registry_add(struct registration **list, const char *name) {
  size_t rank = *list != NULL ? (*list)->rank + 1 : 1;
  if (rank > MOST_REGISTRATIONS) {
    rank = 1;
    for (const struct registration *entry = *list; entry != NULL; entry = entry->next)
      rank++;
  }
  struct registration *entry = rank > MOST_REGISTRATIONS ? NULL : shs_os_alloc(sizeof *entry);
  if (entry == NULL)
    return -ENOMEM;
  *entry = (struct registration){.next = *list, .rank = rank};
  *list = entry;
  struct shs_segment_file file;
  if (shs_segment_open(name, &file) < 0 || shs_segment_hold(&file, &entry->segment) < 0)
    (void)snprintf(entry->segment.name, sizeof entry->segment.name, "%s", name);
  SHS_STEP("manager.registered");
  return 0;
}

static void remember_leftover(const char *name, bool died) {
  struct shs_file_info info;
  if (strncmp(name, PYTORCH_PREFIX, strlen(PYTORCH_PREFIX)) != 0 ||
      shs_os_shm_info(name, &info) < 0 || !info.regular || info.uid != shs_os_uid())
    return;
  struct leftover *leftover = leftovers;
  while (leftover != NULL && leftover->inode != info.inode)
    leftover = leftover->next;
  if (leftover == NULL && (leftover = shs_os_alloc(sizeof *leftover)) != NULL) {
    *leftover = (struct leftover){.next = leftovers, .inode = info.inode};
    (void)snprintf(leftover->name, sizeof leftover->name, "%.59s", name);
    leftovers = leftover;
  }
  if (leftover != NULL) {
    leftover->held_at = shs_os_now();
    leftover->lost += died;
  }
}

/* The mapping faults if another program has cut the file to nothing. */
static bool has_header(const struct shs_held_segment *segment) {
  struct shs_file_info info;
  return shs_os_shm_info(segment->name, &info) == 0 && info.inode == segment->inode &&
         info.size > 0;
}

static void end_first(struct registration **list, bool died) {
  struct registration *entry = *list;
  *list = entry->next;
  if (entry->segment.header == NULL) {
    remember_leftover(entry->segment.name, died);
  } else {
    struct shs_segment_header *header = entry->segment.header;
    /* A client may also die between registering and adding to the count. */
    if (died && has_header(&entry->segment) && header->count > 1 + (int64_t)header->lost)
      header->lost++;
    SHS_STEP("manager.releasing");
    shs_segment_release(&entry->segment);
  }
  shs_os_free(entry);
}

void registry_free(struct registration **list, const char *name) {
  while (*list != NULL && strcmp((*list)->segment.name, name) != 0)
    list = &(*list)->next;
  if (*list != NULL)
    end_first(list, false);
}

void registry_abandon(struct registration **list) {
  while (*list != NULL)
    end_first(list, true);
}

/* What the dead do not explain of the count belongs to a pickle that is on its way. */
static bool is_awaited(const struct leftover *leftover) {
  int32_t count = 0;
  int fd = shs_os_shm_open(leftover->name);
  int status = fd < 0 ? fd : shs_os_shm_read(fd, 0, &count, sizeof count);
  shs_os_close(fd);
  return (status < 0 || count > leftover->lost) && shs_os_now() - leftover->held_at < shs_grace();
}

/* True once there is no more to do for it. */
static bool settle(struct leftover *leftover, struct shs_census *census) {
  struct shs_file_info info;
  int status = shs_os_shm_info(leftover->name, &info);
  if (status < 0 || info.inode != leftover->inode)
    return status == 0 || status == -ENOENT;
  if (shs_census_holders(census, leftover->inode, NULL) != 0) {
    leftover->held_at = shs_os_now();
    return false;
  }
  if (is_awaited(leftover))
    return false;
  /* The name may be one of ours after all, which has rules of its own. */
  struct shs_segment_file file;
  status = shs_segment_open(leftover->name, &file);
  shs_segment_close(&file);
  if (status == -EINVAL)
    return shs_os_shm_unlink(leftover->name) == 0;
  return status == 0 || status == -EPROTONOSUPPORT || status == -EACCES;
}

bool registry_sweep(void) {
  struct shs_census census = {0};
  for (struct leftover **link = &leftovers, *leftover; (leftover = *link) != NULL;) {
    if (settle(leftover, &census)) {
      *link = leftover->next;
      shs_os_free(leftover);
    } else {
      link = &leftover->next;
    }
  }
  shs_census_end(&census);
  return leftovers != NULL;
}
