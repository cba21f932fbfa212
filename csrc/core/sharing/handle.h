/* A handle is one line of text that names a view of shared memory. docs/formats/handles.md has the
 * format. Nothing here opens anything. */
#ifndef SHS_CORE_SHARING_HANDLE_H
#define SHS_CORE_SHARING_HANDLE_H

#include "core/memory/kinds.h"

#define SHS_HANDLE_PREFIX "shstore:"
/* Five bytes, a varint for each dimension and for the offset, and the reference. */
#define SHS_MAX_HANDLE_BODY (5 + (SHS_MAX_DIMS + 1) * 10 + SHS_MAX_REFERENCE)
/* Room for the text of any handle, and its terminating zero. */
#define SHS_MAX_HANDLE 6144

struct shs_handle {
  struct shs_layout layout;
  uint64_t offset;
  bool readonly;
  size_t reference_length;
  uint8_t reference[SHS_MAX_REFERENCE];
};

/* Writes the text with a terminating zero, and returns its length. */
size_t shs_handle_format(const struct shs_handle *handle, char text[SHS_MAX_HANDLE]);
/* The last step of that: adds the checksum to a body, and turns both into text. */
size_t shs_handle_spell(const uint8_t *body, size_t length, char text[SHS_MAX_HANDLE]);
/* The white space that may surround a handle. Unlike isspace, it is the same in every locale. */
static inline bool shs_is_space(char c) {
  return c == ' ' || (c >= '\t' && c <= '\r');
}

/* Whether the text, after any white space, starts as a handle does. No name may. */
bool shs_handle_has_prefix(const char *text, size_t length);
/* Reads untrusted text, with or without white space around it: -EBADMSG if it is damaged, and
 * -EPROTONOSUPPORT if its version is unknown. The layout is then valid; the reference is not
 * checked. */
int shs_handle_parse(const char *text, size_t length, struct shs_handle *handle);

/* Pasted text, less the white space around it. */
const char *shs_trim_spaces(const char *text, size_t *length);

#endif
