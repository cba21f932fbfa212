/* What is behind the opaque types of shstore.h, and the checks that its functions share. */
#ifndef SHS_API_OBJECT_H
#define SHS_API_OBJECT_H

#include "core/base/error.h"
#include "core/storage.h"
#include "shstore.h"

/* Also the payload of the Lua userdata, so that a host can borrow one as it is. */
struct shstore_storage {
  struct shs_storage value;
  _Atomic uint64_t references; /* 0 in a userdata, which Lua owns */
};

struct shstore_channel {
  struct shstore_storage object;
};

/* -EINVAL, naming the argument, if it is NULL. */
#define SHS_REQUIRE(argument) ((argument) == NULL ? shs_fail(EINVAL, #argument " is NULL") : 0)

/* Objects are allocated before what they are to hold is made, since that cannot always be undone.
 * `begin` sets `*object` to an empty one, or to NULL with an error. `end` passes `status` on, and
 * after a failure frees the object and sets it to NULL. */
int shs_api_begin(shstore_storage **object);
int shs_api_end(int status, shstore_storage **object);
/* Visits the memory of each object that C code owns. It needs the process lock. */
void shs_api_each_memory(void (*visit)(struct shs_memory *memory, void *context), void *context);

int shs_api_placement(const shstore_options *options, struct shs_placement *placement);
int shs_api_deadline(double timeout, int64_t *deadline);
/* For storages and channels alike. */
int shs_api_open(const char *handle_or_name, double timeout, enum shs_content content,
                 shstore_storage **object);

#endif
