/* The bytes of a named object: a header, the data, and a trailer. docs/formats/names.md has the
 * format. The count at byte 0 and the data at byte 64 are where PyTorch expects them. Nothing here
 * opens anything. */
#ifndef SHS_CORE_NAME_SEGMENT_H
#define SHS_CORE_NAME_SEGMENT_H

#include <stdatomic.h>

#include "core/types.h"

#define SHS_SEGMENT_VERSION 1
#define SHS_TICKETS 64

enum shs_segment_flag {
  SHS_SEGMENT_PERSISTS = 1,
  /* Other names may have tickets that last as long as this one does. */
  SHS_SEGMENT_KEEPS_OTHERS = 2,
  /* On Windows, where a name cannot be removed while it is held: it is not to be opened. */
  SHS_SEGMENT_UNLINKED = 4,
};

struct shs_segment_header {
  /* PyTorch adds one for each of its references, and unlinks at 0. All of ours together are one. */
  _Atomic int32_t count;
  uint32_t version;
  char magic[8];
  uint64_t id, bytes;
  /* The grace period runs from the last time that anyone saw the name held. */
  _Atomic int64_t held_at, grace;
  _Atomic uint32_t increfs, flags;
  /* The part of `count` that PyTorch processes died without taking back. */
  _Atomic uint32_t lost;
  uint8_t content, type, dims, readonly;
};

/* The hold of a message; see linux/tickets.h. */
struct shs_ticket {
  _Atomic uint64_t state, process, queue;
  _Atomic uint32_t space, tag;
};

struct shs_segment_trailer {
  int64_t shape[SHS_MAX_DIMS];
  struct shs_ticket tickets[SHS_TICKETS];
  uint64_t offset;
};

_Static_assert(sizeof(struct shs_segment_header) == 64, "PyTorch's data starts at byte 64");
_Static_assert(sizeof(struct shs_segment_trailer) == 2120, "the format is stored");

static inline uint64_t shs_segment_trailer_offset(uint64_t bytes) {
  return sizeof(struct shs_segment_header) + ((bytes + 63) & ~UINT64_C(63));
}

static inline uint64_t shs_segment_size(uint64_t bytes) {
  return shs_segment_trailer_offset(bytes) + sizeof(struct shs_segment_trailer);
}

/* Fills in a zeroed header and trailer, all but `id`, the flags and the times. */
void shs_segment_format(struct shs_segment_header *header, struct shs_segment_trailer *trailer,
                        const struct shs_view *view, size_t bytes);

/* Checks an untrusted header, zero-padded if the object is shorter: -EINVAL if another program made
 * it, and -EPROTONOSUPPORT if another version did. */
int shs_segment_recognise(const char *name, const struct shs_segment_header *header);
/* For a recognised header: -EBADMSG unless an object of `size` bytes has all that it promises. */
int shs_segment_check_size(const char *name, const struct shs_segment_header *header,
                           uint64_t size);
/* What the name opens as; -EBADMSG unless that is valid and lies within `bytes`. */
int shs_segment_view(const char *name, const struct shs_segment_header *header,
                     const struct shs_segment_trailer *trailer, uint64_t bytes,
                     struct shs_view *view);

/* Adds 1 or -1 to a count of increfs or messages in a header, within its bounds. */
int shs_segment_count(_Atomic uint32_t *count, int change);

#endif
