/* What shstore doctor checks on Windows. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/doctor.h"
#include "cli/text.h"
#include "os/system.h"
#include "os/windows/process/sections.h"

/* Sections of one name are one section, and two doctors may run at once. */
static struct phrase unique_label(void) {
  struct phrase label;
  (void)snprintf(label.text, sizeof label.text, "shstore-doctor-%016" PRIx64, shs_os_random());
  return label;
}

static struct finding check_heap(void) {
  struct shs_os_region region;
  int status = shs_os_region_create(unique_label().text, SHS_OS_REGION_ALIGNMENT, &region);
  if (status < 0)
    return lacks(BROKEN, "named sections", status);
  status = try_liveness(&region);
  int committed = try_discarding(&region);
  shs_os_region_close(&region);
  if (status < 0)
    return lacks(BROKEN, "named objects that end with their process", status);
  return committed < 0 ? lacks(BROKEN, "committing a section's pages", committed) : heap_is_good();
}

static struct finding check_handles(void) {
  int status = try_attaching(unique_label().text);
  if (status < 0)
    return lacks(BROKEN, "opening a section by its name", status);
  return found(GOOD, "they reach this user's processes in this session");
}

static struct finding check_commit(void) {
  return found(GOOD, "%s of memory and paging file is free for storages",
               readable_size(shs_os_commit_room()).text);
}

const struct check checks[MOST_CHECKS] = {
    {"heap", check_heap},   {"handles", check_handles}, {"commit", check_commit},
    {"grace", check_grace}, {"memory", check_memory},   {"cpus", check_cpus},
    {"cuda", check_cuda},
};
