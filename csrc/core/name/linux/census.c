#include "core/name/linux/census.h"

#include <errno.h>
#include <stdlib.h>

#include "os/linux/procfs.h"
#include "os/linux/shm.h"
#include "os/system.h"

static int add_mapping(int32_t pid, uint64_t inode, void *context) {
  struct shs_census_list *seen = context;
  if (seen->count == seen->capacity) {
    size_t capacity = seen->capacity * 2 + 64;
    struct shs_census_entry *list = shs_os_realloc(seen->list, capacity * sizeof *list);
    if (list == NULL)
      return -ENOMEM;
    seen->list = list;
    seen->capacity = capacity;
  }
  seen->list[seen->count++] = (struct shs_census_entry){inode, pid};
  return 0;
}

static int add_object(const char *name, uint64_t inode, void *context) {
  (void)name;
  return add_mapping(0, inode, context);
}

static int gather_objects(struct shs_census_list *seen) {
  return shs_os_shm_each(add_object, seen);
}

static int gather_mappings(struct shs_census_list *seen) {
  struct shs_file_info directory;
  int status = shs_os_shm_info("", &directory);
  return status < 0 ? status : shs_os_each_mapping(directory.device, add_mapping, seen);
}

static int compare(const void *left, const void *right) {
  const struct shs_census_entry *a = left, *b = right;
  if (a->inode != b->inode)
    return a->inode < b->inode ? -1 : 1;
  return (a->pid > b->pid) - (a->pid < b->pid);
}

static void sort_and_thin(struct shs_census_list *seen) {
  if (seen->count == 0)
    return;
  qsort(seen->list, seen->count, sizeof *seen->list, compare);
  size_t kept = 1;
  for (size_t i = 1; i < seen->count; i++)
    if (compare(&seen->list[i], &seen->list[kept - 1]) != 0)
      seen->list[kept++] = seen->list[i];
  seen->count = kept;
}

static int find(struct shs_census_list *seen, int (*gather)(struct shs_census_list *),
                uint64_t inode, const struct shs_census_entry **first) {
  if (!seen->gathered) {
    seen->gathered = true;
    seen->status = gather(seen);
    sort_and_thin(seen);
  }
  size_t start = 0;
  for (size_t end = seen->count; start < end;) {
    size_t middle = start + (end - start) / 2;
    if (seen->list[middle].inode < inode)
      start = middle + 1;
    else
      end = middle;
  }
  int count = 0;
  for (size_t i = start; i < seen->count && seen->list[i].inode == inode; i++)
    count++;
  if (first != NULL)
    *first = count > 0 ? &seen->list[start] : NULL;
  return seen->status < 0 ? seen->status : count;
}

int shs_census_has_object(struct shs_census *census, uint64_t inode) {
  return find(&census->objects, gather_objects, inode, NULL);
}

int shs_census_holders(struct shs_census *census, uint64_t inode,
                       const struct shs_census_entry **first) {
  return find(&census->mappings, gather_mappings, inode, first);
}

void shs_census_end(struct shs_census *census) {
  shs_os_free(census->objects.list);
  shs_os_free(census->mappings.list);
  *census = (struct shs_census){0};
}
