/* This user's names and heaps, as they are at one moment. */
#ifndef SHS_CLI_LINUX_SURVEY_H
#define SHS_CLI_LINUX_SURVEY_H

#include "core/heap.h"
#include "core/name/linux/holding.h"

struct holders {
  int32_t *pids;
  size_t count;
};

struct name_entry {
  char name[SHS_MAX_NAME + 1];
  enum shs_name_state state;
  bool persists, damaged;
  struct shs_layout layout; /* unless it is damaged */
  uint64_t bytes;
  uint32_t increfs;
  struct holders holders;
};

struct heap_entry {
  char id[17];
  bool measured;
  struct shs_heap_stats stats;
  struct holders holders;
};

/* Both lists are sorted. */
struct survey {
  bool wants_holders; /* of names, which takes a look at every process */
  struct name_entry *names;
  struct heap_entry *heaps;
  size_t name_count, heap_count;
  /* Something could not be examined or removed, and the user has been told. */
  bool failed;
};

/* `examine` is shs_segment_state, or shs_segment_collect to remove the dead names as well. */
void survey_names(struct survey *survey,
                  int (*examine)(struct shs_segment_file *, struct shs_census *));
void survey_heaps(struct survey *survey);
/* Frees the survey, and gives the exit status. */
int survey_end(struct survey *survey);

#endif
