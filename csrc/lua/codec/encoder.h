/* What the parts of the encoder share. A value's place is the offset of its tag in the message. A
 * value that occurs again is written as a repeat of that place, and its first tag is marked, so
 * that the decoder remembers only those that are needed.
 *
 * A function that writes a value takes an absolute stack index and leaves the stack as it was. When
 * one fails it has written the path, and the stack may have more on it. */
#ifndef SHS_LUA_CODEC_ENCODER_H
#define SHS_LUA_CODEC_ENCODER_H

#include <math.h>

#include "lua/codec/path.h"
#include "lua/codec/prefix.h"
#include "lua/codec/state.h"

/* A string as long as this is written once however often it occurs. */
#define LONG_STRING 128
/* The place of an object whose hook's value is being written: it cannot be referred to yet. */
#define UNFINISHED SIZE_MAX

struct encoder {
  lua_State *L;
  const struct shs_encoding *encoding;
  struct shs_codec *codec;
  struct shs_workspace *workspace;
  struct shs_buffer *out;
  /* The stack index of a table that keeps what was seen alive, so that no address is reused. */
  int roots, root_count;
  int depth;
  /* The stack index of the message's policy, or 0; and whether it copies shared arrays too. See
   * lua/shstore/serializer/policy.lua. */
  int policy;
  bool copies_arrays;
  bool modules_scanned, members_scanned;
  struct shs_path path;
};

enum outcome { FAILED, WRITTEN, NOT_WRITTEN };

bool shs_encode_value(struct encoder *encoder, int index);
/* Writes `count` values, or gives up and leaves the workspace to be cleared. */
bool shs_encode_quickly(struct encoder *encoder, int first, int count);

bool shs_encode_storage(struct encoder *encoder, const struct shs_storage *storage);
/* Writes all of a function but its upvalues. */
bool shs_encode_code(struct encoder *encoder, const struct shs_code *code);

/* These write a value that was not seen before, whose identity is `address`. */
bool shs_encode_function(struct encoder *encoder, int index, const void *address);
enum outcome shs_encode_name(struct encoder *encoder, int index, const void *address);
enum outcome shs_encode_packed(struct encoder *encoder, int index, const void *address);
/* For whatever cannot be taken apart here: it needs a name or a hook. */
bool shs_encode_opaque(struct encoder *encoder, int index, const void *address);

/* Scans the modules, at most once in a message, and only if they may travel. */
void shs_encoder_scan(struct encoder *encoder, bool thorough);

#define refuse(encoder, ...) (shs_path_end_with(&(encoder)->path, __VA_ARGS__), false)
#define add_step(encoder, ...) (shs_path_add(&(encoder)->path, __VA_ARGS__), false)

static inline bool refuse_for_error(struct encoder *encoder) {
  /* A long error loses its start: when hooks nest, the cause is at the end. */
  enum { LONGEST = sizeof encoder->path.reason - 32 };
  const char *text = shs_codec_error_text(encoder->L);
  size_t cut = strlen(text) > LONGEST ? strlen(text) - LONGEST : 0;
  return refuse(encoder, " could not be encoded: %s%s", cut > 0 ? "..." : "", text + cut);
}

static inline void put_tag(struct encoder *encoder, enum shs_tag tag) {
  shs_buffer_put_byte(encoder->out, (uint8_t)tag);
}

static inline struct shs_seen_entry *seen_entry(struct encoder *encoder, const void *address) {
  struct shs_seen_entry *entry = shs_seen_at(&encoder->workspace->seen, address);
  if (entry == NULL)
    shs_path_end_with(&encoder->path, " needs more memory than there is");
  return entry;
}

/* Adds a storage to the message's table, and gives its index there. */
static inline size_t attach(struct encoder *encoder, const struct shs_storage *storage,
                            bool must_copy) {
  struct shs_buffer *list = &encoder->workspace->attachments;
  struct shs_attachment attachment = {storage, list->length / sizeof attachment, must_copy};
  shs_buffer_put(list, &attachment, sizeof attachment);
  return attachment.index;
}

/* Writes a repeat if the message has a prefix, and that has `address`. */
static inline bool put_repeat_of_prefix(struct encoder *encoder, const void *address) {
  const struct shs_prefix *prefix = encoder->encoding->prefix;
  size_t place = prefix != NULL ? shs_seen_place(&prefix->seen, address) : 0;
  if (place == 0)
    return false;
  /* A worker may be decoding this prefix for an earlier message. An extra mark does it no harm. */
  ((uint8_t *)prefix->bytes.memory->base)[place] |= SHS_TAG_REPEATED;
  put_tag(encoder, SHS_TAG_REPEAT);
  shs_buffer_put_varint(encoder->out, SHS_IN_PREFIX + place);
  return true;
}

/* Writes a repeat if `address` was seen. Otherwise notes that it is about to be written. */
static inline enum outcome put_repeat(struct encoder *encoder, const void *address) {
  if (put_repeat_of_prefix(encoder, address))
    return WRITTEN;
  struct shs_seen_entry *entry = seen_entry(encoder, address);
  struct shs_buffer *out = encoder->out;
  if (entry == NULL)
    return FAILED;
  if (entry->place == 0) {
    entry->place = out->length;
    return out->failed ? WRITTEN : NOT_WRITTEN;
  }
  if (entry->place == UNFINISHED) {
    shs_path_end_with(&encoder->path, " is the object being encoded, which a hook cannot refer to");
    return FAILED;
  }
  if (!out->failed)
    out->bytes[entry->place] |= SHS_TAG_REPEATED;
  put_tag(encoder, SHS_TAG_REPEAT);
  shs_buffer_put_varint(out, entry->place);
  return WRITTEN;
}

static inline void put_number(struct encoder *encoder, double number) {
  int32_t whole = fabs(number) <= INT32_MAX ? (int32_t)number : 0;
  if (whole != number || (whole == 0 && signbit(number))) {
    put_tag(encoder, SHS_TAG_DOUBLE);
    shs_buffer_put(encoder->out, &number, sizeof number);
  } else if (whole >= 0 && whole < SHS_SMALL_INTEGERS) {
    put_tag(encoder, SHS_TAG_SMALL_INTEGER + whole);
  } else {
    put_tag(encoder, SHS_TAG_INT32);
    shs_buffer_put(encoder->out, &whole, sizeof whole);
  }
}

static inline enum outcome put_repeated_string(struct encoder *encoder, const char *string,
                                               size_t length) {
  /* Its key in `seen` is its end, since its start may be the key of a function's code. */
  return length < LONG_STRING ? NOT_WRITTEN : put_repeat(encoder, string + length);
}

/* Writes what stands before upvalue `i`. Its value is to follow only after NOT_WRITTEN. */
static inline enum outcome put_upvalue_tag(struct encoder *encoder, const void *upvalue,
                                           const struct shs_code *code, size_t i) {
  enum outcome outcome = put_repeat(encoder, upvalue);
  if (outcome == NOT_WRITTEN)
    put_tag(encoder, code->upvalue_kinds[i] == 'c' ? SHS_TAG_CONSTANT : SHS_TAG_VARIABLE);
  return outcome;
}

/* Counts an entry of a table, and says whether it is the next item of the list part, whose keys are
 * not written. `key` is 0 for a key that is not a number. */
static inline bool count_as_item(struct shs_table_counts *counts, double key) {
  bool is_item = counts->pairs == 0 && key == counts->items + 1;
  counts->items += is_item;
  counts->pairs += !is_item;
  return is_item;
}

static inline bool may_be_named(const struct encoder *encoder, const void *address) {
  size_t wanted = SHS_MARK_REGISTERED | (encoder->encoding->functions ? SHS_MARK_IN_MODULE : 0);
  return !encoder->codec->peeks || (shs_codec_marks(encoder->codec, address) & wanted) != 0;
}

static inline bool descend(struct encoder *encoder) {
  if (encoder->depth == SHS_MAX_NESTING)
    return refuse(encoder, " is nested more than %d deep", SHS_MAX_NESTING);
  return shs_codec_check_stack(encoder->L, ++encoder->depth) ||
         refuse(encoder, " is nested too deep for the Lua stack");
}

#endif
