/* Finding names and heaps among the sections that processes have open. A name lasts only while some
 * process has it, so none is ever dead. */
#include "cli/survey.h"

#include <string.h>

#include "core/base/error.h"
#include "os/windows/process/sections.h"

static struct name_entry *find_or_add(struct survey *survey, const struct shs_os_section *section) {
  for (size_t i = 0; i < survey->name_count; i++)
    if (strcmp(survey->names[i].name, section->name) == 0)
      return &survey->names[i];
  struct shs_segment_header header;
  struct shs_segment_trailer trailer;
  if (strlen(section->name) > SHS_MAX_NAME ||
      !shs_os_section_read(section, 0, &header, sizeof header) ||
      shs_segment_recognise(section->name, &header) < 0)
    return NULL;
  bool is_whole = shs_os_section_read(section, shs_segment_trailer_offset(header.bytes), &trailer,
                                      sizeof trailer);
  return survey_add_name(survey, section->name, &header, is_whole ? &trailer : NULL, header.bytes);
}

static int add_name(const struct shs_os_section *section, void *survey) {
  struct name_entry *entry = find_or_add(survey, section);
  if (entry != NULL)
    survey_add_holder(&entry->holders, section->pid);
  return 0;
}

static int add_heap(const struct shs_os_section *section, void *survey) {
  if (strncmp(section->name, SHS_HEAP_LABEL, strlen(SHS_HEAP_LABEL)) != 0)
    return 0;
  return survey_add_heap(section->pid, section->number, section->name, survey);
}

static void search(struct survey *survey, int (*visit)(const struct shs_os_section *, void *)) {
  int status = shs_os_each_section(visit, survey);
  if (status < 0) {
    shs_error_set_system(status, "cannot list what processes have open");
    survey_note_failure(survey);
  }
  survey_sort(survey);
}

void survey_names(struct survey *survey) {
  search(survey, add_name);
}

void survey_heaps(struct survey *survey) {
  search(survey, add_heap);
}
