#include "cli/linux/survey.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/text.h"
#include "core/base/error.h"
#include "os/linux/procfs.h"
#include "os/system.h"

struct name_round {
  struct survey *survey;
  int (*examine)(struct shs_segment_file *, struct shs_census *);
};

static void note_failure(struct survey *survey) {
  complain("%s", shs_error_message());
  survey->failed = true;
}

/* A process that is found more than once is found those times in a row. */
static void add_holder(struct holders *holders, int32_t pid) {
  if (holders->count > 0 && holders->pids[holders->count - 1] == pid)
    return;
  holders->pids = grown(holders->pids, holders->count, sizeof *holders->pids);
  holders->pids[holders->count++] = pid;
}

static void describe(const struct shs_segment_file *file, struct name_entry *entry) {
  struct shs_segment_trailer trailer;
  struct shs_view view = {0};
  (void)snprintf(entry->name, sizeof entry->name, "%s", file->name);
  entry->persists = (file->header.flags & SHS_SEGMENT_PERSISTS) != 0;
  entry->increfs = file->header.increfs;
  entry->damaged =
      shs_segment_read_trailer(file, &trailer) < 0 ||
      shs_segment_view(file->name, &file->header, &trailer, file->header.bytes, &view) < 0;
  entry->layout = view.layout;
  entry->bytes = entry->damaged ? file->info.size : file->header.bytes;
}

static int add_name(struct shs_segment_file *file, struct shs_census *census, void *context) {
  const struct name_round *round = context;
  struct survey *survey = round->survey;
  int state = round->examine(file, census);
  if (state < 0) {
    if (state != -ENOENT)
      note_failure(survey);
    return 0;
  }
  survey->names = grown(survey->names, survey->name_count, sizeof *survey->names);
  struct name_entry *entry = &survey->names[survey->name_count++];
  *entry = (struct name_entry){.state = state};
  describe(file, entry);
  const struct shs_census_entry *holders = NULL;
  bool is_wanted = survey->wants_holders && state == SHS_NAME_HELD;
  int count = is_wanted ? shs_census_holders(census, file->info.inode, &holders) : 0;
  for (int i = 0; i < count; i++)
    add_holder(&entry->holders, holders[i].pid);
  return 0;
}

/* Both kinds of entry start with the text that they are sorted by. */
static int compare(const void *left, const void *right) {
  return strcmp(left, right);
}

void survey_names(struct survey *survey,
                  int (*examine)(struct shs_segment_file *, struct shs_census *)) {
  struct name_round round = {survey, examine};
  if (shs_segment_each(add_name, &round) < 0)
    note_failure(survey);
  if (survey->name_count > 0)
    qsort(survey->names, survey->name_count, sizeof *survey->names, compare);
}

static struct heap_entry *heap_called(struct survey *survey, const char *id) {
  for (size_t i = 0; i < survey->heap_count; i++)
    if (strcmp(survey->heaps[i].id, id) == 0)
      return &survey->heaps[i];
  survey->heaps = grown(survey->heaps, survey->heap_count, sizeof *survey->heaps);
  struct heap_entry *heap = &survey->heaps[survey->heap_count++];
  *heap = (struct heap_entry){0};
  (void)snprintf(heap->id, sizeof heap->id, "%s", id);
  return heap;
}

static int add_heap(int32_t pid, int their_fd, const char *label, void *context) {
  const char *id = label + strlen(SHS_HEAP_LABEL);
  struct shs_os_region region;
  int status = strlen(id) == 16 ? shs_os_region_attach(label, pid, their_fd, &region) : -EINVAL;
  if (status != 0)
    return status == -EMFILE || status == -ENFILE ? status : 0;
  struct heap_entry *heap = heap_called(context, id);
  add_holder(&heap->holders, pid);
  if (heap->measured)
    shs_os_region_close(&region);
  else
    heap->measured = shs_heap_inspect(&region, &heap->stats) == 0;
  return 0;
}

void survey_heaps(struct survey *survey) {
  int status = shs_os_each_anonymous_file(SHS_HEAP_LABEL, add_heap, survey);
  if (status < 0) {
    shs_error_set_system(status, "cannot look for heaps in /proc");
    note_failure(survey);
  }
  if (survey->heap_count > 0)
    qsort(survey->heaps, survey->heap_count, sizeof *survey->heaps, compare);
}

int survey_end(struct survey *survey) {
  for (size_t i = 0; i < survey->name_count; i++)
    shs_os_free(survey->names[i].holders.pids);
  for (size_t i = 0; i < survey->heap_count; i++)
    shs_os_free(survey->heaps[i].holders.pids);
  shs_os_free(survey->names);
  shs_os_free(survey->heaps);
  return survey->failed ? STATUS_FAILED : STATUS_OK;
}
