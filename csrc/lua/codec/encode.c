/* The full walk, which writes any value that can be sent and uses only Lua's API. */
#include "core/storage/content.h"
#include "lua/base/state.h"
#include "lua/codec/encoder.h"

/* Keeps an encoded value alive until the walk ends. A hook or a finalizer could otherwise free it,
 * and a new value at the same address would be taken for a repeat. */
static void keep_alive(struct encoder *encoder, int index) {
  lua_State *L = encoder->L;
  if (encoder->depth == 0)
    return; /* the caller's stack has it */
  if (lua_isnil(L, encoder->roots)) {
    lua_newtable(L);
    lua_replace(L, encoder->roots);
  }
  lua_pushvalue(L, index);
  lua_rawseti(L, encoder->roots, ++encoder->root_count);
}

/* Numbers and strings */

static bool put_string(struct encoder *encoder, int index) {
  size_t length;
  const char *string = lua_tolstring(encoder->L, index, &length);
  enum outcome outcome = put_repeated_string(encoder, string, length);
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  if (length >= LONG_STRING)
    keep_alive(encoder, index);
  shs_wire_put_string(encoder->out, string, length);
  return true;
}

static bool put_integer(struct encoder *encoder, int index) {
  struct shs_scalar integer;
  if (!shs_lua_test_scalar(encoder->L, index, &integer))
    return false;
  put_tag(encoder, integer.type == SHS_INT64 ? SHS_TAG_INT64 : SHS_TAG_UINT64);
  shs_buffer_put(encoder->out, &integer.as, sizeof integer.as);
  return true;
}

/* Storages */

/* `seen` maps a storage's address to its index. A prefix also needs its place in the bytes, which
 * is kept under this second address. */
static const void *address_for_place(const struct shs_storage *storage) {
  return &storage->offset;
}

static bool note_place(struct encoder *encoder, const struct shs_storage *storage) {
  struct shs_seen_entry *entry = seen_entry(encoder, address_for_place(storage));
  if (entry != NULL)
    entry->place = encoder->out->length;
  return entry != NULL;
}

/* Channels and locks cannot be copied, and a snapshot is a copy already. */
static bool must_copy(const struct encoder *encoder, const struct shs_storage *payload) {
  return encoder->copies_arrays && payload->layout.content == SHS_ARRAY &&
         !((const struct shs_lua_object *)payload)->is_snapshot;
}

bool shs_encode_storage(struct encoder *encoder, const struct shs_storage *storage) {
  if (storage->memory == NULL)
    return refuse(encoder, " has been released%s", shs_lua_release_note(storage));
  if (encoder->encoding->copy && !shs_content_can_be_copied(storage->layout.content))
    return refuse(encoder, " is a %s, which cannot be copied",
                  shs_content_name(storage->layout.content));
  if (put_repeat_of_prefix(encoder, address_for_place(storage)))
    return true;
  if (encoder->encoding->roots != 0 && !note_place(encoder, storage))
    return false;
  struct shs_seen_entry *entry = seen_entry(encoder, storage);
  if (entry == NULL)
    return false;
  if (entry->place == 0)
    entry->place = attach(encoder, storage, must_copy(encoder, storage)) + 1;
  put_tag(encoder, SHS_TAG_STORAGE);
  shs_buffer_put_varint(encoder->out, entry->place - 1);
  return true;
}

/* Records this storage's metatable, by which the quick walk recognises storages. */
static void note_metatable(lua_State *L, struct shs_codec *codec, int index) {
  lua_getmetatable(L, index);
  const void *metatable = lua_topointer(L, -1);
  if (!codec->peeks || (shs_codec_marks(codec, metatable) & SHS_MARK_OF_STORAGES) != 0) {
    lua_pop(L, 1);
    return;
  }
  luaL_ref(L, LUA_REGISTRYINDEX);
  shs_codec_mark(L, codec, metatable, SHS_MARK_OF_STORAGES);
}

static bool put_storage(struct encoder *encoder, int index, const struct shs_storage *storage) {
  note_metatable(encoder->L, encoder->codec, index);
  keep_alive(encoder, index);
  return shs_encode_storage(encoder, storage);
}

/* Tables */

static bool put_entries(struct encoder *encoder, int table) {
  lua_State *L = encoder->L;
  struct shs_table_counts counts = {0, 0};
  size_t counts_place = encoder->out->length;
  shs_buffer_put(encoder->out, &counts, sizeof counts);
  lua_pushnil(L);
  int key = lua_gettop(L);
  for (; lua_next(L, table); lua_settop(L, key)) {
    double number = lua_type(L, key) == LUA_TNUMBER ? lua_tonumber(L, key) : 0;
    if (!count_as_item(&counts, number) && !shs_encode_value(encoder, key))
      return add_step(encoder, "'s key");
    if (!shs_encode_value(encoder, key + 1)) {
      shs_path_add_key(&encoder->path, L, key);
      return false;
    }
  }
  shs_buffer_patch(encoder->out, counts_place, &counts, sizeof counts);
  return true;
}

static bool put_object(struct encoder *encoder, int index, const void *address) {
  lua_State *L = encoder->L;
  int metatable = lua_gettop(L);
  enum outcome outcome = shs_encode_packed(encoder, index, address);
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  if (!encoder->encoding->functions && !shs_codec_is_registered(L, encoder->codec, metatable))
    return refuse(encoder, " has a metatable that is not registered; use shstore.register, or "
                           "shstore.encode with functions = true");
  put_tag(encoder, SHS_TAG_TABLE_WITH_METATABLE);
  if (!descend(encoder) || !put_entries(encoder, index))
    return false;
  if (!shs_encode_value(encoder, metatable))
    return add_step(encoder, "'s metatable");
  encoder->depth--;
  return true;
}

static bool put_table(struct encoder *encoder, int index, const void *address) {
  shs_encoder_scan(encoder, false);
  enum outcome outcome = shs_encode_name(encoder, index, address);
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  if (lua_getmetatable(encoder->L, index)) {
    if (!put_object(encoder, index, address))
      return false;
    lua_pop(encoder->L, 1);
    return true;
  }
  put_tag(encoder, SHS_TAG_TABLE);
  if (!descend(encoder) || !put_entries(encoder, index))
    return false;
  encoder->depth--;
  return true;
}

/* Any value */

static bool put_by_identity(struct encoder *encoder, int index, int type) {
  lua_State *L = encoder->L;
  const void *address = lua_topointer(L, index);
  enum outcome outcome = put_repeat(encoder, address);
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  keep_alive(encoder, index);
  if (type == LUA_TTABLE)
    return put_table(encoder, index, address);
  if (type == LUA_TFUNCTION && encoder->encoding->functions && !lua_iscfunction(L, index))
    return shs_encode_function(encoder, index, address);
  return shs_encode_opaque(encoder, index, address);
}

static bool put_foreign(struct encoder *encoder, int index, int type) {
  if (type == LUA_TLIGHTUSERDATA)
    return refuse(encoder, " is a light userdata, whose address means nothing elsewhere");
  if (type == LUA_TUSERDATA) {
    const struct shs_storage *storage = shs_lua_test_object(encoder->L, index);
    if (storage != NULL)
      return put_storage(encoder, index, storage);
  }
  return put_integer(encoder, index) || put_by_identity(encoder, index, type);
}

bool shs_encode_value(struct encoder *encoder, int index) {
  SHS_ASSERT(index > 0 && index <= lua_gettop(encoder->L));
  lua_State *L = encoder->L;
  int type = lua_type(L, index);
  switch (type) {
  case LUA_TNIL:
    put_tag(encoder, SHS_TAG_NIL);
    return true;
  case LUA_TBOOLEAN:
    put_tag(encoder, lua_toboolean(L, index) ? SHS_TAG_TRUE : SHS_TAG_FALSE);
    return true;
  case LUA_TNUMBER:
    put_number(encoder, lua_tonumber(L, index));
    return true;
  case LUA_TSTRING:
    return put_string(encoder, index);
  case LUA_TTABLE:
  case LUA_TFUNCTION:
    return put_by_identity(encoder, index, type);
  default:
    return put_foreign(encoder, index, type);
  }
}
