/* Walks Lua values into a message. No hold is taken until the walk is over and no more Lua code can
 * run, so a walk that fails or is abandoned leaves every count as it was.
 *
 * Each `put` takes an absolute stack index and leaves the stack as it was. When one returns false
 * the path has been written, and the stack may have more on it. */
#include <math.h>

#include "core/error.h"
#include "lua/codec_state.h"
#include "lua/path.h"

/* A string as long as this is written once however often it occurs. */
#define LONG_STRING 128
/* The place of an object whose hook's value is being written: it cannot be referred to yet. */
#define UNFINISHED SIZE_MAX
#define TYPE_CDATA 10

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

static bool put_value(struct encoder *encoder, int index);

#define refuse(encoder, ...) (shs_path_end_with(&(encoder)->path, __VA_ARGS__), false)
#define add_step(encoder, ...) (shs_path_add(&(encoder)->path, __VA_ARGS__), false)

static bool refuse_for_error(struct encoder *encoder) {
  return refuse(encoder, " could not be encoded: %s", shs_codec_error_text(encoder->L));
}

/* Calls a hook with the value at `index` and whether functions are allowed. */
static bool ask(struct encoder *encoder, enum shs_hook hook, int index, int results) {
  lua_State *L = encoder->L;
  shs_codec_push(L, encoder->codec, hook);
  lua_pushvalue(L, index);
  lua_pushboolean(L, encoder->encoding->functions);
  return lua_pcall(L, 2, results, 0) == 0 || refuse_for_error(encoder);
}

static bool refuse_value(struct encoder *encoder, int index) {
  return ask(encoder, SHS_HOOK_EXPLAIN, index, 1) &&
         refuse(encoder, " %s", lua_tostring(encoder->L, -1));
}

static void put_tag(struct encoder *encoder, enum shs_tag tag) {
  shs_buffer_put_byte(encoder->out, (uint8_t)tag);
}

static void put_text(struct encoder *encoder, int index) {
  size_t length;
  const char *text = lua_tolstring(encoder->L, index, &length);
  shs_wire_put_text(encoder->out, text, length);
}

/* Identity */

static struct shs_sighting *sighting_of(struct encoder *encoder, const void *address) {
  struct shs_sighting *sighting = shs_seen_at(&encoder->workspace->seen, address);
  if (sighting == NULL)
    shs_path_end_with(&encoder->path, " needs more memory than there is");
  return sighting;
}

/* Hooks and finalizers could otherwise free what was seen, and its address be taken for it. */
static void anchor(struct encoder *encoder, int index) {
  if (encoder->depth == 0)
    return; /* the caller's stack has it */
  lua_pushvalue(encoder->L, index);
  lua_rawseti(encoder->L, encoder->anchors, ++encoder->anchor_count);
}

/* Writes a repeat if `address` was seen. Otherwise notes that it is about to be written. */
static enum outcome put_repeat(struct encoder *encoder, const void *address) {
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

static bool descend(struct encoder *encoder) {
  if (encoder->depth == SHS_MAX_NESTING)
    return refuse(encoder, " is nested more than %d deep", SHS_MAX_NESTING);
  return shs_codec_check_stack(encoder->L, ++encoder->depth) ||
         refuse(encoder, " is nested too deep for the Lua stack");
}

/* Numbers and strings */

static void put_number(struct encoder *encoder, double number) {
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

static bool put_string(struct encoder *encoder, int index) {
  size_t length;
  const char *string = lua_tolstring(encoder->L, index, &length);
  if (length >= LONG_STRING) {
    /* Keyed by its end, since its start would be taken for a function's code if it were that. */
    enum outcome outcome = put_repeat(encoder, string + length);
    if (outcome != NOT_WRITTEN)
      return outcome == WRITTEN;
    anchor(encoder, index);
  }
  shs_wire_put_string(encoder->out, string, length);
  return true;
}

static enum outcome put_integer(struct encoder *encoder, int index) {
  lua_State *L = encoder->L;
  if (!ask(encoder, SHS_HOOK_SPLIT_INTEGER, index, 3))
    return FAILED;
  bool is_integer = !lua_isnil(L, -1);
  if (is_integer) {
    uint32_t halves[] = {(uint32_t)lua_tonumber(L, -2), (uint32_t)lua_tonumber(L, -1)};
    put_tag(encoder, lua_toboolean(L, -3) ? SHS_TAG_INT64 : SHS_TAG_UINT64);
    shs_buffer_put(encoder->out, halves, sizeof halves);
  }
  lua_pop(L, 3);
  return is_integer ? WRITTEN : NOT_WRITTEN;
}

/* Storages */

static bool put_storage(struct encoder *encoder, int index, const struct shs_storage *storage) {
  if (storage->memory == NULL)
    return refuse(encoder, " has been released");
  if (encoder->encoding->copy && !shs_content_can_be_copied(storage->layout.content))
    return refuse(encoder, " is a channel, mutex or condition, which cannot be copied");
  struct shs_sighting *sighting = sighting_of(encoder, storage);
  if (sighting == NULL)
    return false;
  if (sighting->place == 0) {
    struct shs_buffer *list = &encoder->workspace->attachments;
    struct shs_attachment attachment = {storage, list->length / sizeof attachment};
    shs_buffer_put(list, &attachment, sizeof attachment);
    sighting->place = attachment.index + 1;
    anchor(encoder, index);
  }
  put_tag(encoder, SHS_TAG_STORAGE);
  shs_buffer_put_varint(encoder->out, sighting->place - 1);
  return true;
}

/* What travels by name or through a hook */

static bool scan_modules(struct encoder *encoder, bool thorough) {
  if (!encoder->encoding->functions || encoder->members_scanned ||
      (encoder->modules_scanned && !thorough))
    return true;
  encoder->modules_scanned = true;
  encoder->members_scanned = thorough;
  return shs_codec_scan_modules(encoder->L, encoder->codec, thorough) == 0 ||
         refuse_for_error(encoder);
}

static enum outcome put_name(struct encoder *encoder, int index, const void *address) {
  if (!shs_codec_may_be_named(encoder->codec, address))
    return NOT_WRITTEN;
  lua_State *L = encoder->L;
  if (!ask(encoder, SHS_HOOK_NAME_OF, index, 2))
    return FAILED;
  bool has_module = !lua_isnil(L, -2), has_name = !lua_isnil(L, -1);
  if (has_module) {
    put_tag(encoder, has_name ? SHS_TAG_MODULE_MEMBER : SHS_TAG_MODULE);
    put_text(encoder, -2);
  } else if (has_name) {
    put_tag(encoder, SHS_TAG_REGISTERED);
  }
  if (has_name)
    put_text(encoder, -1);
  lua_pop(L, 2);
  return has_module || has_name ? WRITTEN : NOT_WRITTEN;
}

static bool set_place(struct encoder *encoder, const void *address, size_t place) {
  struct shs_sighting *sighting = sighting_of(encoder, address);
  if (sighting != NULL)
    sighting->place = place;
  return sighting != NULL;
}

/* The receiver makes the object from its head, so only its body can refer back to it. */
static bool put_head_and_body(struct encoder *encoder, const void *address, size_t place,
                              int head) {
  if (!descend(encoder) || !set_place(encoder, address, UNFINISHED))
    return false;
  if (!put_value(encoder, head))
    return add_step(encoder, "'s encoding");
  if (!set_place(encoder, address, place))
    return false;
  if (!put_value(encoder, head + 1))
    return add_step(encoder, "'s contents");
  encoder->depth--;
  return true;
}

static enum outcome put_packed(struct encoder *encoder, int index, const void *address) {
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

/* Tables */

static bool put_entries(struct encoder *encoder, int table) {
  lua_State *L = encoder->L;
  struct shs_table_counts counts = {0, 0};
  size_t counts_place = encoder->out->length;
  shs_buffer_put(encoder->out, &counts, sizeof counts);
  lua_pushnil(L);
  int key = lua_gettop(L);
  for (; lua_next(L, table); lua_settop(L, key)) {
    if (counts.pairs == 0 && lua_type(L, key) == LUA_TNUMBER &&
        lua_tonumber(L, key) == counts.items + 1) {
      counts.items++;
    } else {
      counts.pairs++;
      if (!put_value(encoder, key))
        return add_step(encoder, "'s key");
    }
    if (!put_value(encoder, key + 1)) {
      shs_path_add_key(&encoder->path, L, key);
      return false;
    }
  }
  shs_buffer_patch(encoder->out, counts_place, &counts, sizeof counts);
  return true;
}

static bool is_registered(struct encoder *encoder, int index) {
  lua_State *L = encoder->L;
  shs_codec_push(L, encoder->codec, SHS_HOOK_REGISTERED_NAMES);
  lua_pushvalue(L, index);
  lua_rawget(L, -2);
  bool found = !lua_isnil(L, -1);
  lua_pop(L, 2);
  return found;
}

static bool put_object(struct encoder *encoder, int index, const void *address) {
  lua_State *L = encoder->L;
  int metatable = lua_gettop(L);
  enum outcome outcome = put_packed(encoder, index, address);
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  if (!encoder->encoding->functions && !is_registered(encoder, metatable))
    return refuse(encoder, " has a metatable that is not registered; use shstore.register, or "
                           "functions = true");
  put_tag(encoder, SHS_TAG_TABLE_WITH_METATABLE);
  if (!descend(encoder) || !put_entries(encoder, index))
    return false;
  if (!put_value(encoder, metatable))
    return add_step(encoder, "'s metatable");
  encoder->depth--;
  return true;
}

static bool put_table(struct encoder *encoder, int index, const void *address) {
  if (!scan_modules(encoder, false))
    return false;
  enum outcome outcome = put_name(encoder, index, address);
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

/* Functions */

/* The closures of one prototype share its bytes: 0 and the bytes, or the place of those. */
static bool put_code(struct encoder *encoder, const struct shs_code *code) {
  struct shs_sighting *sighting = sighting_of(encoder, code->bytes);
  if (sighting == NULL)
    return false;
  shs_buffer_put_varint(encoder->out, sighting->place);
  if (sighting->place == 0) {
    sighting->place = encoder->out->length;
    shs_wire_put_text(encoder->out, code->bytes, code->length);
  }
  return true;
}

static bool put_upvalue(struct encoder *encoder, int function, int number, bool is_constant) {
  lua_State *L = encoder->L;
  enum outcome outcome = put_repeat(encoder, lua_upvalueid(L, function, number));
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  put_tag(encoder, is_constant ? SHS_TAG_CONSTANT : SHS_TAG_VARIABLE);
  const char *name = lua_getupvalue(L, function, number);
  if (!put_value(encoder, lua_gettop(L)))
    return *name != '\0' ? add_step(encoder, "'s upvalue %s", name)
                         : add_step(encoder, "'s upvalue %d", number);
  lua_pop(L, 1);
  return true;
}

static bool put_closure(struct encoder *encoder, int index, const struct shs_code *code) {
  bool is_reusable = code->upvalue_count == 0 && encoder->encoding->calls_first &&
                     encoder->out->length == sizeof(struct shs_message_header);
  put_tag(encoder, is_reusable ? SHS_TAG_REUSABLE_FUNCTION : SHS_TAG_FUNCTION);
  if (!put_code(encoder, code))
    return false;
  if (code->upvalue_count == 0)
    return true;
  if (!descend(encoder))
    return false;
  for (size_t i = 0; i < code->upvalue_count; i++)
    if (!put_upvalue(encoder, index, (int)i + 1, code->upvalue_kinds[i] == 'c'))
      return false;
  encoder->depth--;
  return true;
}

static bool put_lua_function(struct encoder *encoder, int index, const void *address) {
  struct shs_code code;
  bool is_new;
  if (shs_codec_find_code(encoder->L, encoder->codec, index, &code, &is_new) != 0)
    return refuse_for_error(encoder);
  /* Known code with no upvalues means the same whether or not a module has taken it up since. */
  if ((is_new || code.upvalue_count > 0) && !scan_modules(encoder, is_new))
    return false;
  enum outcome outcome = put_name(encoder, index, address);
  return outcome == NOT_WRITTEN ? put_closure(encoder, index, &code) : outcome == WRITTEN;
}

/* Whatever cannot be taken apart here: it needs a name or a hook. */
static bool put_opaque(struct encoder *encoder, int index, const void *address) {
  if (!scan_modules(encoder, false))
    return false;
  enum outcome outcome = put_name(encoder, index, address);
  if (outcome == NOT_WRITTEN)
    outcome = put_packed(encoder, index, address);
  if (outcome == NOT_WRITTEN)
    outcome = scan_modules(encoder, true) ? put_name(encoder, index, address) : FAILED;
  return outcome == NOT_WRITTEN ? refuse_value(encoder, index) : outcome == WRITTEN;
}

/* Any value */

static bool put_by_identity(struct encoder *encoder, int index, int type) {
  lua_State *L = encoder->L;
  const void *address = lua_topointer(L, index);
  enum outcome outcome = put_repeat(encoder, address);
  if (outcome != NOT_WRITTEN)
    return outcome == WRITTEN;
  anchor(encoder, index);
  if (type == LUA_TTABLE)
    return put_table(encoder, index, address);
  if (type == LUA_TFUNCTION && encoder->encoding->functions && !lua_iscfunction(L, index))
    return put_lua_function(encoder, index, address);
  return put_opaque(encoder, index, address);
}

static bool put_foreign(struct encoder *encoder, int index, int type) {
  if (type == LUA_TLIGHTUSERDATA)
    return refuse_value(encoder, index);
  if (type == LUA_TUSERDATA) {
    const struct shs_storage *storage = shs_lua_test_object(encoder->L, index);
    if (storage != NULL)
      return put_storage(encoder, index, storage);
  }
  enum outcome outcome = type == TYPE_CDATA ? put_integer(encoder, index) : NOT_WRITTEN;
  return outcome == NOT_WRITTEN ? put_by_identity(encoder, index, type) : outcome == WRITTEN;
}

static bool put_value(struct encoder *encoder, int index) {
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

/* The message */

static int fail_at(const struct encoder *encoder, int position, int count) {
  const struct shs_encoding *encoding = encoder->encoding;
  const char *name = encoding->name != NULL ? encoding->name : "value";
  if (encoding->first_name != NULL && position == 0)
    name = encoding->first_name;
  else if (encoding->name != NULL || count > 1)
    return shs_fail(EINVAL, "cannot send: %s %d%s", name,
                    position + (encoding->first_name == NULL), encoder->path.start);
  return shs_fail(EINVAL, "cannot send: %s%s", name, encoder->path.start);
}

static int finish(struct shs_workspace *workspace, const struct shs_encoding *encoding) {
  struct shs_attachment *attachments = (struct shs_attachment *)workspace->attachments.bytes;
  size_t count = workspace->attachments.length / sizeof *attachments;
  if (workspace->attachments.failed ||
      !shs_buffer_reserve(&workspace->memories, count * sizeof(struct shs_memory *)))
    return shs_fail(ENOMEM, "not enough memory for a message of %zu storages", count);
  for (size_t i = 0; i < count; i++)
    if (attachments[i].storage->memory == NULL)
      return shs_fail(EINVAL, "cannot send: a storage was released while it was being encoded");

  const struct shs_custody *custody = encoding->copy ? NULL : &encoding->custody;
  int status = shs_message_finish(&workspace->message, attachments, count, custody);
  for (size_t i = 0; i < count && shs_travels_by_reference(attachments[i].storage, custody); i++)
    if (i == 0 || attachments[i].storage->memory != attachments[i - 1].storage->memory)
      shs_buffer_put(&workspace->memories, &attachments[i].storage->memory,
                     sizeof(struct shs_memory *));
  return status;
}

static void drop_anchors(struct encoder *encoder) {
  for (int i = 1; i <= encoder->anchor_count; i++) {
    lua_pushnil(encoder->L);
    lua_rawseti(encoder->L, encoder->anchors, i);
  }
}

struct shs_workspace *shs_encode_in_workspace(lua_State *L, int first, int count,
                                              const struct shs_encoding *encoding) {
  int top = lua_gettop(L);
  if (first < 0)
    first += top + 1;
  if (!shs_codec_check_stack(L, 0))
    shs_lua_raise(L, "cannot send %d values: the Lua stack is full", count);
  struct shs_workspace *workspace = shs_workspace_take(L);
  lua_getfenv(L, -1);
  /* Not an initialiser, which would clear the path. */
  struct encoder encoder;
  encoder.L = L;
  encoder.encoding = encoding;
  encoder.codec = workspace->codec;
  encoder.workspace = workspace;
  encoder.out = &workspace->message;
  encoder.anchors = top + 2;
  encoder.anchor_count = encoder.depth = 0;
  encoder.modules_scanned = encoder.members_scanned = false;

  shs_message_begin(encoder.out);
  int done = 0;
  while (done < count && put_value(&encoder, first + done))
    done++;
  int status = done < count ? fail_at(&encoder, done, count) : finish(workspace, encoding);
  drop_anchors(&encoder);
  lua_settop(L, top + 1);
  if (status < 0) {
    shs_workspace_trim(workspace);
    shs_workspace_return(L, workspace);
    shs_lua_check(L, status);
  }
  return workspace;
}

void shs_lua_encode(lua_State *L, int first, int count, const struct shs_encoding *encoding,
                    struct shs_encoded *encoded) {
  struct shs_workspace *workspace = shs_encode_in_workspace(L, first, count, encoding);
  *encoded = (struct shs_encoded){workspace->message.bytes, workspace->message.length,
                                  (struct shs_memory *const *)workspace->memories.bytes,
                                  workspace->memories.length / sizeof(struct shs_memory *)};
  shs_workspace_return(L, workspace);
}
