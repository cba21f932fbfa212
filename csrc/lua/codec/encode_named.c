/* Writes what travels by name or through a hook. */
#include "lua/codec/encoder.h"

/* Calls a hook with the value at `index`, whether functions are allowed, and any policy. */
static bool ask(struct encoder *encoder, enum shs_hook hook, int index, int results) {
  lua_State *L = encoder->L;
  shs_codec_push(L, encoder->codec, hook);
  lua_pushvalue(L, index);
  lua_pushboolean(L, encoder->encoding->functions);
  if (encoder->policy != 0)
    lua_pushvalue(L, encoder->policy);
  return shs_codec_call(L, encoder->codec, encoder->policy != 0 ? 3 : 2, results) ||
         refuse_for_error(encoder);
}

static bool refuse_value(struct encoder *encoder, int index) {
  return ask(encoder, SHS_HOOK_EXPLAIN, index, 1) &&
         refuse(encoder, " %s", lua_tostring(encoder->L, -1));
}

static void put_text(struct encoder *encoder, int index) {
  size_t length;
  const char *text = lua_tolstring(encoder->L, index, &length);
  shs_wire_put_text(encoder->out, text, length);
}

void shs_encoder_scan(struct encoder *encoder, bool thorough) {
  if (!encoder->encoding->functions || encoder->members_scanned ||
      (encoder->modules_scanned && !thorough))
    return;
  encoder->modules_scanned = true;
  encoder->members_scanned = thorough;
  shs_codec_scan_modules(encoder->L, encoder->codec, thorough);
}

/* The address of a loaded module, or NULL. Its name and a key are on top. */
static const void *find_module(const struct encoder *encoder, bool must_be_table) {
  lua_State *L = encoder->L;
  shs_codec_push(L, encoder->codec, SHS_HOOK_MODULES);
  lua_pushvalue(L, -3);
  lua_rawget(L, -2);
  const void *module = !must_be_table || lua_istable(L, -1) ? lua_topointer(L, -1) : NULL;
  lua_pop(L, 2);
  return module;
}

/* Finds a member's node in its module's table. The module's name and the key are on top. */
static bool find_member(const struct encoder *encoder, struct shs_known_name *known) {
  lua_State *L = encoder->L;
  known->module = find_module(encoder, true);
  known->key = peek_stack(L, lua_gettop(L));
  for (known->node = 0; known->module != NULL && known->node <= known->module->last_node;
       known->node++)
    if (known->module->nodes[known->node].key == known->key)
      return true;
  return false;
}

/* Caches the bytes from `start` on as the name of `address`, for the quick walk. A module that has
 * been reloaded is left out, since it can be collected and its address reused. */
static void remember_name(const struct encoder *encoder, const void *address, size_t start) {
  const struct shs_buffer *out = encoder->out;
  struct shs_known_name known = {.address = address, .round = encoder->codec->names_round};
  if (!encoder->codec->peeks || out->failed || out->length - start > sizeof known.bytes ||
      (out->bytes[start] == SHS_TAG_MODULE && find_module(encoder, false) != address) ||
      (out->bytes[start] == SHS_TAG_MODULE_MEMBER && !find_member(encoder, &known)))
    return;
  known.length = (uint8_t)(out->length - start);
  memcpy(known.bytes, out->bytes + start, known.length);
  *shs_codec_name_slot(encoder->codec, address) = known;
}

enum outcome shs_encode_name(struct encoder *encoder, int index, const void *address) {
  if (!may_be_named(encoder, address))
    return NOT_WRITTEN;
  lua_State *L = encoder->L;
  if (!ask(encoder, SHS_HOOK_NAME_OF, index, 2))
    return FAILED;
  bool has_module = !lua_isnil(L, -2), has_name = !lua_isnil(L, -1);
  size_t start = encoder->out->length;
  if (has_module) {
    put_tag(encoder, has_name ? SHS_TAG_MODULE_MEMBER : SHS_TAG_MODULE);
    put_text(encoder, -2);
  } else if (has_name) {
    put_tag(encoder, SHS_TAG_REGISTERED);
  }
  if (has_name)
    put_text(encoder, -1);
  if (has_module || has_name)
    remember_name(encoder, address, start);
  lua_pop(L, 2);
  return has_module || has_name ? WRITTEN : NOT_WRITTEN;
}

static bool set_place(struct encoder *encoder, const void *address, size_t place) {
  struct shs_seen_entry *entry = seen_entry(encoder, address);
  if (entry != NULL)
    entry->place = place;
  return entry != NULL;
}

/* The receiver makes the object from its head, so only its body can refer back to it. */
static bool put_head_and_body(struct encoder *encoder, const void *address, size_t place,
                              int head) {
  if (!descend(encoder) || !set_place(encoder, address, UNFINISHED))
    return false;
  if (!shs_encode_value(encoder, head))
    return add_step(encoder, "'s encoding");
  if (!set_place(encoder, address, place))
    return false;
  if (!shs_encode_value(encoder, head + 1))
    return add_step(encoder, "'s contents");
  encoder->depth--;
  return true;
}

enum outcome shs_encode_packed(struct encoder *encoder, int index, const void *address) {
  lua_State *L = encoder->L;
  int top = lua_gettop(L);
  int name = top + 1, is_extension = top + 2, head = top + 3;
  if (!ask(encoder, SHS_HOOK_PACK, index, 4))
    return FAILED;
  bool is_packed = !lua_isnil(L, name);
  if (is_packed) {
    size_t place = encoder->out->length;
    put_tag(encoder,
            lua_toboolean(L, is_extension) ? SHS_TAG_EXTENSION_OBJECT : SHS_TAG_REGISTERED_OBJECT);
    put_text(encoder, name);
    if (!put_head_and_body(encoder, address, place, head))
      return FAILED;
  }
  lua_settop(L, top);
  return is_packed ? WRITTEN : NOT_WRITTEN;
}

bool shs_encode_opaque(struct encoder *encoder, int index, const void *address) {
  shs_encoder_scan(encoder, false);
  enum outcome outcome = shs_encode_name(encoder, index, address);
  if (outcome == NOT_WRITTEN)
    outcome = shs_encode_packed(encoder, index, address);
  if (outcome == NOT_WRITTEN) {
    shs_encoder_scan(encoder, true);
    outcome = shs_encode_name(encoder, index, address);
  }
  return outcome == NOT_WRITTEN ? refuse_value(encoder, index) : outcome == WRITTEN;
}
