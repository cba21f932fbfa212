/* What the surveys of all systems share. */
#include "cli/survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/text.h"
#include "core/base/error.h"
#include "os/system.h"

void survey_note_failure(struct survey *survey) {
  complain("%s", shs_error_message());
  survey->failed = true;
}

void survey_add_holder(struct holders *holders, int32_t pid) {
  if (holders->count > 0 && holders->pids[holders->count - 1] == pid)
    return;
  holders->pids = grown(holders->pids, holders->count, sizeof *holders->pids);
  holders->pids[holders->count++] = pid;
}

struct name_entry *survey_add_name(struct survey *survey, const char *name,
                                   const struct shs_segment_header *header,
                                   const struct shs_segment_trailer *trailer, uint64_t size) {
  survey->names = grown(survey->names, survey->name_count, sizeof *survey->names);
  struct name_entry *entry = &survey->names[survey->name_count++];
  struct shs_view view = {0};
  bool damaged =
      trailer == NULL || shs_segment_view(name, header, trailer, header->bytes, &view) < 0;
  *entry = (struct name_entry){.state = "held",
                               .persists = (header->flags & SHS_SEGMENT_PERSISTS) != 0,
                               .damaged = damaged,
                               .layout = view.layout,
                               .bytes = damaged ? size : header->bytes,
                               .increfs = header->increfs};
  (void)snprintf(entry->name, sizeof entry->name, "%s", name);
  return entry;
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

int survey_add_heap(int32_t pid, int number, const char *label, void *survey) {
  const char *id = label + strlen(SHS_HEAP_LABEL);
  struct shs_os_region region;
  int status = strlen(id) == 16 ? shs_os_region_attach(label, pid, number, &region) : -EINVAL;
  if (status != 0)
    return status == -EMFILE || status == -ENFILE ? status : 0;
  struct heap_entry *heap = heap_called(survey, id);
  survey_add_holder(&heap->holders, pid);
  if (heap->measured)
    shs_os_region_close(&region);
  else
    heap->measured = shs_heap_inspect(&region, &heap->stats) == 0;
  return 0;
}

/* Both kinds of entry start with the text that they are sorted by. */
static int compare(const void *left, const void *right) {
  return strcmp(left, right);
}

void survey_sort(struct survey *survey) {
  if (survey->name_count > 0)
    qsort(survey->names, survey->name_count, sizeof *survey->names, compare);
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
