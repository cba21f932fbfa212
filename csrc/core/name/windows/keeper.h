/* An incref belongs to no process, and only a process can keep a name. So one that leaves a segment
 * while it has increfs keeps its handle, and a thread watches for when that can go. */
#ifndef SHS_CORE_NAME_WINDOWS_KEEPER_H
#define SHS_CORE_NAME_WINDOWS_KEEPER_H

#include <stdbool.h>

struct shs_kept {
  /* Called every few milliseconds, on that thread, until it has let go and gives true. */
  bool (*end_if_unwanted)(struct shs_kept *kept);
  struct shs_kept *next;
};

/* Fails if no thread can be started. */
int shs_keep(struct shs_kept *kept);

#endif
