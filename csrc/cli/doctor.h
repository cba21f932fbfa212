/* The checks of shstore doctor. Each tries a feature, since a sandbox may lack one whatever its
 * version says. None starts a process, or leaves anything behind. */
#ifndef SHS_CLI_DOCTOR_H
#define SHS_CLI_DOCTOR_H

#include "core/base/error.h"
#include "os/region.h"

enum verdict { GOOD, ABSENT, WARNING, BROKEN };

struct finding {
  enum verdict verdict;
  char detail[640];
};

struct check {
  const char *name;
  struct finding (*run)(void);
};

#define MOST_CHECKS 12
/* Each system's list. It ends at the first that has no name. */
extern const struct check checks[MOST_CHECKS];

struct finding found(enum verdict verdict, const char *format, ...) SHS_PRINTF(2, 3);
/* The detail is the feature, and the reason that `status` gives. */
struct finding lacks(enum verdict verdict, const char *feature, int status);

/* What every system's list uses. */
int try_liveness(const struct shs_os_region *region);
int try_discarding(const struct shs_os_region *region);
int try_attaching(const char *label);
struct finding heap_is_good(void);
struct finding check_grace(void);
struct finding check_memory(void);
struct finding check_cpus(void);
struct finding check_cuda(void);

#endif
