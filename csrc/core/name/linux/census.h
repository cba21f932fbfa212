/* What is in shared memory, and who maps it. Each half is slow to gather, so it is gathered on
 * first use and then answers many questions. Start with a zeroed one. */
#ifndef SHS_CORE_NAME_LINUX_CENSUS_H
#define SHS_CORE_NAME_LINUX_CENSUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct shs_census_entry {
  uint64_t inode;
  int32_t pid;
};

struct shs_census_list {
  struct shs_census_entry *list;
  size_t count, capacity;
  bool gathered;
  int status;
};

struct shs_census {
  struct shs_census_list objects, mappings;
};

/* 1 if an object with this inode has a name, 0 if not, or a negative status. */
int shs_census_has_object(struct shs_census *census, uint64_t inode);
/* How many visible processes map it, or a negative status. `*first` starts their list. */
int shs_census_holders(struct shs_census *census, uint64_t inode,
                       const struct shs_census_entry **first);
void shs_census_end(struct shs_census *census);

#endif
