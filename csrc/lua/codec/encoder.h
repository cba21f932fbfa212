/* What the parts of the encoder share.
 *
 * A function that writes a value takes an absolute stack index and leaves the stack as it was. When
 * one fails it has written the path, and the stack may have more on it. */
#ifndef SHS_LUA_CODEC_ENCODER_H
#define SHS_LUA_CODEC_ENCODER_H

#include "lua/codec/path.h"
#include "lua/codec/state.h"

/* The place of an object whose hook's value is being written: it cannot be referred to yet. */
#define UNFINISHED SIZE_MAX

struct encoder {
  lua_State *L;
  const struct shs_encoding *encoding;
  struct shs_codec *codec;
  struct shs_workspace *workspace;
  struct shs_buffer *out;
  int anchors, anchor_count;
  int depth;
  bool modules_scanned, members_scanned;
  struct shs_path path;
};

enum outcome { FAILED, WRITTEN, NOT_WRITTEN };

bool shs_encode_value(struct encoder *encoder, int index);

/* These write a value that was not seen before, whose identity is `address`. */
bool shs_encode_function(struct encoder *encoder, int index, const void *address);
enum outcome shs_encode_name(struct encoder *encoder, int index, const void *address);
enum outcome shs_encode_packed(struct encoder *encoder, int index, const void *address);
/* For whatever cannot be taken apart here: it needs a name or a hook. */
bool shs_encode_opaque(struct encoder *encoder, int index, const void *address);

/* Scans the modules, at most once in a message, and only if they may travel. */
bool shs_encoder_scan(struct encoder *encoder, bool thorough);

#define refuse(encoder, ...) (shs_path_end_with(&(encoder)->path, __VA_ARGS__), false)
#define add_step(encoder, ...) (shs_path_add(&(encoder)->path, __VA_ARGS__), false)

static inline bool refuse_for_error(struct encoder *encoder) {
  return refuse(encoder, " could not be encoded: %s", shs_codec_error_text(encoder->L));
}

static inline void put_tag(struct encoder *encoder, enum shs_tag tag) {
  shs_buffer_put_byte(encoder->out, (uint8_t)tag);
}

static inline struct shs_sighting *sighting_of(struct encoder *encoder, const void *address) {
  struct shs_sighting *sighting = shs_seen_at(&encoder->workspace->seen, address);
  if (sighting == NULL)
    shs_path_end_with(&encoder->path, " needs more memory than there is");
  return sighting;
}

/* Writes a repeat if `address` was seen. Otherwise notes that it is about to be written. */
static inline enum outcome put_repeat(struct encoder *encoder, const void *address) {
  struct shs_sighting *sighting = sighting_of(encoder, address);
  struct shs_buffer *out = encoder->out;
  if (sighting == NULL)
    return FAILED;
  if (sighting->place == 0) {
    sighting->place = out->length;
    return out->failed ? WRITTEN : NOT_WRITTEN;
  }
  if (sighting->place == UNFINISHED) {
    shs_path_end_with(&encoder->path, " is the object being encoded, which a hook cannot refer to");
    return FAILED;
  }
  if (!out->failed)
    out->bytes[sighting->place] |= SHS_TAG_REPEATED;
  put_tag(encoder, SHS_TAG_REPEAT);
  shs_buffer_put_varint(out, sighting->place);
  return WRITTEN;
}

static inline bool descend(struct encoder *encoder) {
  if (encoder->depth == SHS_MAX_NESTING)
    return refuse(encoder, " is nested more than %d deep", SHS_MAX_NESTING);
  return shs_codec_check_stack(encoder->L, ++encoder->depth) ||
         refuse(encoder, " is nested too deep for the Lua stack");
}

#endif
