/* Finding names in /dev/shm, and heaps and holders in /proc. */
#include "cli/survey.h"

#include "core/base/error.h"
#include "core/name/linux/holding.h"
#include "os/linux/procfs.h"

static const char *const states[] = {
    [SHS_NAME_HELD] = "held",         [SHS_NAME_PERSISTENT] = "persistent",
    [SHS_NAME_IN_MESSAGE] = "queued", [SHS_NAME_IN_GRACE] = "grace",
    [SHS_NAME_DEAD] = "dead",
};

static int add_name(struct shs_segment_file *file, struct shs_census *census, void *context) {
  struct survey *survey = context;
  int state =
      survey->removes_dead ? shs_segment_collect(file, census) : shs_segment_state(file, census);
  if (state < 0) {
    if (state != -ENOENT)
      survey_note_failure(survey);
    return 0;
  }
  struct shs_segment_trailer trailer;
  bool is_whole = shs_segment_read_trailer(file, &trailer) >= 0;
  struct name_entry *entry = survey_add_name(survey, file->name, &file->header,
                                             is_whole ? &trailer : NULL, file->info.size);
  entry->state = states[state];
  entry->is_dead = state == SHS_NAME_DEAD;
  entry->is_in_grace = state == SHS_NAME_IN_GRACE;
  const struct shs_census_entry *holders = NULL;
  bool is_wanted = survey->wants_holders && state == SHS_NAME_HELD;
  int count = is_wanted ? shs_census_holders(census, file->info.inode, &holders) : 0;
  for (int i = 0; i < count; i++)
    survey_add_holder(&entry->holders, holders[i].pid);
  return 0;
}

void survey_names(struct survey *survey) {
  if (shs_segment_each(add_name, survey) < 0)
    survey_note_failure(survey);
  survey_sort(survey);
}

void survey_heaps(struct survey *survey) {
  int status = shs_os_each_anonymous_file(SHS_HEAP_LABEL, survey_add_heap, survey);
  if (status < 0) {
    shs_error_set_system(status, "cannot look for heaps in /proc");
    survey_note_failure(survey);
  }
  survey_sort(survey);
}
