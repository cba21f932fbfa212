/* The quick way through the usual message: plain data, storages, known names, and closures of known
 * code. It reads LuaJIT's objects in place and runs no Lua, so nothing can change or be collected
 * under it.
 *
 * At anything else, a refusal included, it gives up, and the full walk starts again. Both write the
 * same bytes. */
#include "lua/codec/encoder.h"

static bool put_object(struct encoder *encoder, peek_value value);

static inline bool put_value(struct encoder *encoder, peek_value value) {
  if (!peek_is_number(value))
    return put_object(encoder, value);
  put_number(encoder, peek_number(value));
  return true;
}

static bool put_string(struct encoder *encoder, const struct peek_string *string) {
  enum outcome outcome = put_repeated_string(encoder, string->bytes, string->length);
  if (outcome == NOT_WRITTEN)
    shs_wire_put_string(encoder->out, string->bytes, string->length);
  return outcome != FAILED;
}

static bool put_userdata(struct encoder *encoder, const struct peek_userdata *userdata) {
  return (shs_codec_marks(encoder->codec, userdata->metatable) & SHS_MARK_OF_STORAGES) != 0 &&
         shs_encode_storage(encoder, (const struct shs_storage *)userdata->payload);
}

static bool modules_are_known(struct encoder *encoder) {
  if (encoder->encoding->functions && !encoder->modules_scanned)
    encoder->modules_scanned = shs_codec_modules_are_as_scanned(encoder->codec);
  return !encoder->encoding->functions || encoder->modules_scanned;
}

/* In the order of lua_next. */
static bool put_entries(struct encoder *encoder, const struct peek_table *table,
                        struct shs_table_counts *counts) {
  for (uint32_t key = 0; key < table->array_size; key++) {
    if (peek_kind(table->array[key]) == PEEK_NIL)
      continue;
    if (!count_as_item(counts, key))
      put_number(encoder, key);
    if (!put_value(encoder, table->array[key]))
      return false;
  }
  for (uint32_t i = 0; i <= table->last_node; i++) {
    const struct peek_node *node = &table->nodes[i];
    if (peek_kind(node->value) == PEEK_NIL)
      continue;
    bool is_item = count_as_item(counts, peek_is_number(node->key) ? peek_number(node->key) : 0);
    if ((!is_item && !put_value(encoder, node->key)) || !put_value(encoder, node->value))
      return false;
  }
  return true;
}

static bool put_table(struct encoder *encoder, const struct peek_table *table) {
  if (table->metatable != NULL || encoder->depth == SHS_MAX_NESTING || !modules_are_known(encoder))
    return false;
  put_tag(encoder, SHS_TAG_TABLE);
  struct shs_table_counts counts = {0, 0};
  size_t counts_place = encoder->out->length;
  shs_buffer_put(encoder->out, &counts, sizeof counts);
  encoder->depth++;
  if (!put_entries(encoder, table, &counts))
    return false;
  encoder->depth--;
  shs_buffer_patch(encoder->out, counts_place, &counts, sizeof counts);
  return true;
}

static bool put_function(struct encoder *encoder, const struct peek_function *function) {
  if (!encoder->encoding->functions || function->is_native)
    return false;
  const struct shs_code *code = shs_codec_known_code(encoder->codec, function);
  if (code == NULL || !shs_encode_code(encoder, code))
    return false;
  if (code->upvalue_count == 0)
    return true;
  if (encoder->depth == SHS_MAX_NESTING || !modules_are_known(encoder))
    return false;
  encoder->depth++;
  for (size_t i = 0; i < code->upvalue_count; i++) {
    const struct peek_upvalue *upvalue = function->upvalues[i];
    enum outcome outcome = put_upvalue_tag(encoder, upvalue, code, i);
    if (outcome == FAILED || (outcome == NOT_WRITTEN && !put_value(encoder, *upvalue->value)))
      return false;
  }
  encoder->depth--;
  return true;
}

static bool is_still_member(const struct shs_known_name *known) {
  const struct peek_table *module = known->module;
  return known->node <= module->last_node && module->nodes[known->node].key == known->key &&
         !peek_is_number(module->nodes[known->node].value) &&
         peek_object(module->nodes[known->node].value) == known->address;
}

static bool put_known_name(struct encoder *encoder, const void *object) {
  const struct shs_known_name *known = shs_codec_name_slot(encoder->codec, object);
  if (known->address != object || known->round != encoder->codec->names_round)
    return false;
  if (known->bytes[0] != SHS_TAG_REGISTERED &&
      (!encoder->encoding->functions || !modules_are_known(encoder) ||
       (known->module != NULL && !is_still_member(known))))
    return false;
  shs_buffer_put(encoder->out, known->bytes, known->length);
  return true;
}

static bool put_by_identity(struct encoder *encoder, const void *object, uint32_t kind) {
  enum outcome outcome = put_repeat(encoder, object);
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  if (may_be_named(encoder, object))
    return put_known_name(encoder, object);
  return kind == PEEK_TABLE ? put_table(encoder, object) : put_function(encoder, object);
}

static bool put_object(struct encoder *encoder, peek_value value) {
  uint32_t kind = peek_kind(value);
  switch (kind) {
  case PEEK_NIL:
    put_tag(encoder, SHS_TAG_NIL);
    return true;
  case PEEK_FALSE:
  case PEEK_TRUE:
    put_tag(encoder, kind == PEEK_TRUE ? SHS_TAG_TRUE : SHS_TAG_FALSE);
    return true;
  case PEEK_STRING:
    return put_string(encoder, peek_object(value));
  case PEEK_TABLE:
  case PEEK_FUNCTION:
    return put_by_identity(encoder, peek_object(value), kind);
  case PEEK_USERDATA:
    return put_userdata(encoder, peek_object(value));
  default:
    return false;
  }
}

bool shs_encode_quickly(struct encoder *encoder, int first, int count) {
  SHS_ASSERT(encoder->codec->peeks && first > 0 && first + count - 1 <= lua_gettop(encoder->L));
  for (int i = 0; i < count; i++)
    if (!put_value(encoder, peek_stack(encoder->L, first + i)))
      return false;
  return true;
}
