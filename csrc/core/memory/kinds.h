/* Making memory of any kind, and references through which another process reaches it. */
#ifndef SHS_CORE_MEMORY_KINDS_H
#define SHS_CORE_MEMORY_KINDS_H

#include "core/memory.h"

/* Room for any reference, one with a path included. */
#define SHS_MAX_REFERENCE 4352

extern const struct shs_kind shs_private_kind, shs_wrapped_kind, shs_heap_kind, shs_fd_kind,
    shs_name_kind, shs_file_kind;
/* A layer above the core adds its kind from a constructor. */
void shs_kind_register(const struct shs_kind *kind);

/* "heap", "fd", "name", "file" or "cuda"; NULL for memory that is not shared. */
const char *shs_method_name(enum shs_method method);

static inline bool shs_memory_is_shared(const struct shs_memory *memory) {
  return memory->kind->refer != NULL;
}

/* 64-byte aligned memory for `layout`. */
int shs_memory_create(const struct shs_placement *placement, const struct shs_layout *layout,
                      struct shs_memory **memory);
/* The same, for a caller who has `bytes` from shs_layout_measure. */
int shs_memory_create_measured(const struct shs_placement *placement,
                               const struct shs_layout *layout, size_t bytes,
                               struct shs_memory **memory);
/* Borrows foreign bytes, at NULL only if there are none. `release`, if given, runs when the last
 * reference goes. */
int shs_memory_wrap(void *base, size_t bytes, void (*release)(void *context), void *context,
                    struct shs_memory **memory);
/* Whether it is wrapped with a `release`, so that holding it keeps foreign bytes in use. */
bool shs_memory_frees_wrapped(const struct shs_memory *memory);

/* A reference is a method byte and then the kind's own bytes. Writing one, into room for
 * SHS_MAX_REFERENCE, marks the memory published. Bytes that make no sense give -EBADMSG. */
int shs_reference_write(struct shs_memory *memory, const struct shs_custody *custody,
                        struct shs_writer *reference);
/* Says that a reference which was written never left the process. If it was the only one, the
 * memory can move again. Its hold is dropped separately. */
void shs_reference_withdraw(struct shs_memory *memory);
int shs_reference_resolve(const void *reference, size_t length,
                          const struct shs_descriptors *descriptors, struct shs_memory **memory);
int shs_reference_peek(const void *reference, size_t length,
                       const struct shs_descriptors *descriptors, struct shs_memory **memory);
void shs_reference_discard(const void *reference, size_t length);
void shs_reference_transfer(const void *reference, size_t length,
                            const struct shs_custody *custody);

/* Appends `fd` unless it is there, and returns its index. shs_os_free frees `fds`. */
int shs_descriptors_add(struct shs_descriptors *descriptors, int fd);

#endif
