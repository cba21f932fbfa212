/* This user's names and heaps, as they are at one moment. */
#ifndef SHS_CLI_SURVEY_H
#define SHS_CLI_SURVEY_H

#include "core/heap.h"
#include "core/name.h"
#include "core/name/segment.h"

struct holders {
  int32_t *pids;
  size_t count;
};

struct name_entry {
  char name[SHS_MAX_NAME + 1];
  const char *state; /* what keeps it, in a word */
  bool is_dead, is_in_grace, persists, damaged;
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
  bool removes_dead;
  struct name_entry *names;
  struct heap_entry *heaps;
  size_t name_count, heap_count;
  /* Something could not be examined or removed, and the user has been told. */
  bool failed;
};

/* Each system has its own way to find them. */
void survey_names(struct survey *survey);
void survey_heaps(struct survey *survey);
/* Frees the survey, and gives the exit status. */
int survey_end(struct survey *survey);

/* For those two. */

/* Adds a name as held. With no `trailer` it is damaged, and is shown with the whole `size`. */
struct name_entry *survey_add_name(struct survey *survey, const char *name,
                                   const struct shs_segment_header *header,
                                   const struct shs_segment_trailer *trailer, uint64_t size);
/* Notes that a process has a heap open under that handle's `number`. */
int survey_add_heap(int32_t pid, int number, const char *label, void *survey);
/* A process that is found more than once must be found those times in a row. */
void survey_add_holder(struct holders *holders, int32_t pid);
/* Tells the user this thread's error message. */
void survey_note_failure(struct survey *survey);
void survey_sort(struct survey *survey);

#endif
