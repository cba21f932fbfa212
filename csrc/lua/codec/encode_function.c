/* Writes Lua functions: the code of the prototype, then each upvalue. */
#include "lua/codec/encoder.h"

bool shs_encode_code(struct encoder *encoder, const struct shs_code *code) {
  bool is_reusable = code->upvalue_count == 0 && encoder->encoding->calls_first &&
                     encoder->out->length == sizeof(struct shs_message_header);
  put_tag(encoder, is_reusable ? SHS_TAG_REUSABLE_FUNCTION : SHS_TAG_FUNCTION);
  /* Code is written once in a message: as 0 and the bytes, and afterwards as the place of those. */
  struct shs_seen_entry *entry = seen_entry(encoder, code->bytes);
  if (entry == NULL)
    return false;
  shs_buffer_put_varint(encoder->out, entry->place);
  if (entry->place == 0) {
    entry->place = encoder->out->length;
    shs_wire_put_text(encoder->out, code->bytes, code->length);
  }
  return true;
}

static bool put_upvalue(struct encoder *encoder, int function, const struct shs_code *code,
                        size_t i) {
  lua_State *L = encoder->L;
  int number = (int)i + 1;
  enum outcome outcome = put_upvalue_tag(encoder, lua_upvalueid(L, function, number), code, i);
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  const char *name = lua_getupvalue(L, function, number);
  if (!shs_encode_value(encoder, lua_gettop(L)))
    return *name != '\0' ? add_step(encoder, "'s upvalue %s", name)
                         : add_step(encoder, "'s upvalue %d", number);
  lua_pop(L, 1);
  return true;
}

static bool put_closure(struct encoder *encoder, int index, const struct shs_code *code) {
  if (!shs_encode_code(encoder, code))
    return false;
  if (code->upvalue_count == 0)
    return true;
  if (!descend(encoder))
    return false;
  for (size_t i = 0; i < code->upvalue_count; i++)
    if (!put_upvalue(encoder, index, code, i))
      return false;
  encoder->depth--;
  return true;
}

bool shs_encode_function(struct encoder *encoder, int index, const void *address) {
  struct shs_code code;
  bool is_new = shs_codec_find_code(encoder->L, encoder->codec, index, &code);
  /* A scan of the loaded modules finds the functions that can go by name. Known code with no
   * upvalues skips it, since it behaves the same by name or by value. */
  if (is_new || code.upvalue_count > 0)
    shs_encoder_scan(encoder, is_new);
  enum outcome outcome = shs_encode_name(encoder, index, address);
  return outcome == NOT_WRITTEN ? put_closure(encoder, index, &code) : outcome == WRITTEN;
}
