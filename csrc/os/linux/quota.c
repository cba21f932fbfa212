/* The limits that control groups, of either version, put on this process. */
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/linux/procfs.h"
#include "os/system.h"

#define UNLIMITED UINT64_MAX

/* Reads one group's limit from its directory. */
typedef uint64_t limit_reader(const char *directory, bool unified);

struct hierarchy {
  const char *controller; /* NULL for the unified hierarchy */
  char group[PATH_MAX], directory[PATH_MAX];
  size_t mount_length;
};

static bool list_has(const char *list, const char *word) {
  size_t length = strlen(word);
  for (const char *at = list; at != NULL; at = strchr(at, ',')) {
    at += *at == ',';
    if (strncmp(at, word, length) == 0 && (at[length] == ',' || at[length] == '\0'))
      return true;
  }
  return false;
}

static bool find_line(const char *path, bool (*matches)(char *, struct hierarchy *),
                      struct hierarchy *hierarchy) {
  FILE *file = fopen(path, "re");
  if (file == NULL)
    return false;
  char *line = NULL;
  size_t room = 0;
  bool found = false;
  while (!found && getline(&line, &room, file) > 0) {
    line[strcspn(line, "\n")] = '\0';
    found = matches(line, hierarchy);
  }
  free(line);
  (void)fclose(file);
  return found;
}

/* A line is "number:controllers:group". */
static bool take_group(char *line, struct hierarchy *hierarchy) {
  strsep(&line, ":");
  const char *controllers = strsep(&line, ":");
  if (line == NULL)
    return false;
  if (hierarchy->controller ? !list_has(controllers, hierarchy->controller) : *controllers != '\0')
    return false;
  return snprintf(hierarchy->group, PATH_MAX, "%s", line) < PATH_MAX;
}

/* A line is "id parent device root mount options... - type source options". */
static bool take_directory(char *line, struct hierarchy *hierarchy) {
  const char *tail = strstr(line, hierarchy->controller ? " - cgroup " : " - cgroup2 ");
  if (tail == NULL)
    return false;
  if (hierarchy->controller && !list_has(strrchr(tail, ' ') + 1, hierarchy->controller))
    return false;
  const char *fields[5];
  for (int i = 0; i < 5; i++)
    fields[i] = strsep(&line, " ");
  if (line == NULL)
    return false;
  /* A container sees only its own subtree, mounted from a root below the real one. */
  size_t skipped = strcmp(fields[3], "/") == 0 ? 0 : strlen(fields[3]);
  bool inside = strncmp(hierarchy->group, fields[3], skipped) == 0;
  hierarchy->mount_length = strlen(fields[4]);
  return snprintf(hierarchy->directory, PATH_MAX, "%s%s", fields[4],
                  inside ? hierarchy->group + skipped : "") < PATH_MAX;
}

/* The positive number in that place of a one-line file; "max" and -1 mean no limit. */
static uint64_t read_number(const char *directory, const char *name, int place) {
  char path[PATH_MAX + 32], text[64];
  (void)snprintf(path, sizeof path, "%s/%s", directory, name);
  FILE *file = fopen(path, "re");
  if (file == NULL)
    return UNLIMITED;
  const char *at = fgets(text, sizeof text, file);
  (void)fclose(file);
  if (at != NULL && place == 1)
    at = strchr(at, ' ');
  long long number = at != NULL ? strtoll(at, NULL, 10) : 0;
  return number > 0 ? (uint64_t)number : UNLIMITED;
}

static uint64_t read_cpus(const char *directory, bool unified) {
  uint64_t quota = read_number(directory, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
  uint64_t period = read_number(directory, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
  return quota == UNLIMITED || period == UNLIMITED ? UNLIMITED : (quota + period - 1) / period;
}

static uint64_t read_memory(const char *directory, bool unified) {
  return read_number(directory, unified ? "memory.max" : "memory.limit_in_bytes", 0);
}

/* Lowers `limit` to that of this process's group and of every group above it. */
static uint64_t apply_hierarchy(const char *controller, limit_reader *read_limit, uint64_t limit) {
  struct hierarchy hierarchy = {.controller = controller};
  bool has_first_thread = shs_os_live_thread(getpid()) == getpid();
  const char *groups = has_first_thread ? "/proc/self/cgroup" : "/proc/thread-self/cgroup";
  const char *mounts = has_first_thread ? "/proc/self/mountinfo" : "/proc/thread-self/mountinfo";
  if (!find_line(groups, take_group, &hierarchy) || !find_line(mounts, take_directory, &hierarchy))
    return limit;
  for (;;) {
    uint64_t own = read_limit(hierarchy.directory, controller == NULL);
    limit = own < limit ? own : limit;
    char *slash = strrchr(hierarchy.directory + hierarchy.mount_length, '/');
    if (slash == NULL)
      return limit;
    *slash = '\0';
  }
}

static uint64_t apply_groups(const char *controller, limit_reader *read_limit, uint64_t limit) {
  return apply_hierarchy(NULL, read_limit, apply_hierarchy(controller, read_limit, limit));
}

int shs_os_cpus_usable(void) {
  return (int)apply_groups("cpu", read_cpus, (uint64_t)shs_os_cpus_allowed());
}

uint64_t shs_os_memory_limit(void) {
  return apply_groups("memory", read_memory,
                      (uint64_t)sysconf(_SC_PHYS_PAGES) * shs_os_page_size());
}
