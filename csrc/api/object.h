/* What is behind the opaque types of shstore.h, and the checks that its functions share. */
#ifndef SHS_API_OBJECT_H
#define SHS_API_OBJECT_H

#include "core/base/error.h"
#include "core/storage.h"
#include "shstore.h"

struct shs_receiver;

/* Also the payload of the Lua userdata, so that a host can borrow one as it is. */
struct shstore_storage {
  struct shs_storage value;
  _Atomic uint64_t references;           /* 0 in a userdata, which Lua owns */
  struct shs_receiver *_Atomic receiver; /* for a channel or topic, once it is needed */
};

struct shstore_channel {
  struct shstore_storage object;
};

struct shstore_topic {
  struct shstore_storage object;
};

struct shstore_dict {
  struct shstore_storage object;
};

struct shstore_mutex {
  struct shstore_storage object;
};

/* The receiver of a channel or topic; NULL, with a message, if memory is out. */
struct shs_receiver *shs_api_receiver(shstore_storage *object);
/* Its descriptor's number. */
int shs_api_descriptor(shstore_storage *object, int *number);
void shs_api_end_receiver(shstore_storage *object);

/* Lets go of all that an object holds. */
static inline void shs_api_empty(shstore_storage *object) {
  if (atomic_load_explicit(&object->receiver, memory_order_relaxed) != NULL)
    shs_api_end_receiver(object);
  shs_storage_release(&object->value);
}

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
/* For any content. */
int shs_api_open(const char *handle_or_name, double timeout, enum shs_content content,
                 shstore_storage **object);

#endif
