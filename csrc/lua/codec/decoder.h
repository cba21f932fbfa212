/* What the parts of the decoder share.
 *
 * A function that reads a value pushes it. When one fails it has set the status, and the stack may
 * have anything on it. */
#ifndef SHS_LUA_CODEC_DECODER_H
#define SHS_LUA_CODEC_DECODER_H

#include "core/base/error.h"
#include "lua/codec/prefix.h"
#include "lua/codec/state.h"

struct decoder {
  lua_State *L;
  struct shs_incoming *incoming;
  const uint8_t *start;
  struct shs_reader body;
  bool functions, is_open;
  /* What is added to this message's places, and the start of its prefix or NULL. */
  uint64_t origin;
  const uint8_t *prefix;
  struct shs_codec *codec; /* found when first needed */
  /* Stack indices: what is repeated, by place, and the storages. Each is nil until needed. */
  int repeated, storages;
  /* Each entry of a table takes a byte, which bounds what all tables together may reserve. */
  size_t entries_left;
  int depth, status;
};

bool shs_decode_value(struct decoder *decoder);
bool shs_decode_function(struct decoder *decoder, const uint8_t *tag, bool is_reusable);

#define fail(decoder, code, ...) ((decoder)->status = shs_fail(code, __VA_ARGS__), false)

static inline bool damaged(struct decoder *decoder, const char *how) {
  decoder->status = shs_message_damaged(how);
  return false;
}

static inline bool is_whole(struct decoder *decoder) {
  return !decoder->body.failed || damaged(decoder, "a value is cut short");
}

static inline bool allow_code(struct decoder *decoder, const char *what) {
  return decoder->functions ||
         fail(decoder, EPERM, "the message has %s, which needs functions = true", what);
}

static inline struct shs_codec *codec_of(struct decoder *decoder) {
  if (decoder->codec == NULL)
    decoder->codec = shs_codec_of(decoder->L);
  return decoder->codec;
}

static inline void push_hook(struct decoder *decoder, enum shs_hook hook) {
  shs_codec_push(decoder->L, codec_of(decoder), hook);
}

/* An error becomes a failure with `code`. */
static inline bool call(struct decoder *decoder, int arguments, int results, int code) {
  return shs_codec_call(decoder->L, codec_of(decoder), arguments, results) ||
         fail(decoder, code, "cannot decode the message: %s", shs_codec_error_text(decoder->L));
}

static inline bool descend(struct decoder *decoder) {
  if (decoder->depth == SHS_MAX_NESTING)
    return fail(decoder, EBADMSG, "the message is nested more than %d deep", SHS_MAX_NESTING);
  return shs_codec_check_stack(decoder->L, ++decoder->depth) ||
         fail(decoder, E2BIG, "the message is nested too deep for the Lua stack");
}

/* Keeps the value on top for later repeats, if `tag`, where it began, is marked as repeated. */
static inline void remember(struct decoder *decoder, const uint8_t *tag) {
  if (*tag < SHS_TAG_REPEATED)
    return;
  lua_State *L = decoder->L;
  if (lua_isnil(L, decoder->repeated)) {
    lua_newtable(L);
    lua_replace(L, decoder->repeated);
  }
  lua_pushnumber(L, (double)(decoder->origin + (uint64_t)(tag - decoder->start)));
  lua_pushvalue(L, -2);
  lua_rawset(L, decoder->repeated);
}

static inline bool is_upvalue(uint8_t tag) {
  tag &= (uint8_t)~SHS_TAG_REPEATED;
  return tag == SHS_TAG_CONSTANT || tag == SHS_TAG_VARIABLE;
}

static inline bool get_repeat(struct decoder *decoder, bool of_upvalue) {
  lua_State *L = decoder->L;
  uint64_t place = shs_get_varint(&decoder->body);
  bool in_prefix = decoder->prefix != NULL && place >= SHS_IN_PREFIX;
  if (lua_istable(L, decoder->repeated) && (in_prefix || place < decoder->incoming->length)) {
    lua_pushnumber(L, (double)(decoder->origin + place));
    lua_rawget(L, decoder->repeated);
    if (!lua_isnil(L, -1) && is_upvalue(in_prefix ? decoder->prefix[place - SHS_IN_PREFIX]
                                                  : decoder->start[place]) == of_upvalue)
      return true;
  }
  return damaged(decoder, "it repeats a value that it does not have");
}

#endif
