/* Makes a message of Lua values, by the quick walk if it can and otherwise by the full one. No hold
 * is taken until the walk is over and no more Lua code can run, so a walk that fails or is
 * abandoned leaves every count as it was. */
#include "core/base/error.h"
#include "lua/codec/encoder.h"

static int fail_at(const struct encoder *encoder, int position) {
  const struct shs_encoding *encoding = encoder->encoding;
  const struct shs_path *path = &encoder->path;
  bool has_first = encoding->first_name != NULL;
  if (has_first && position == 0)
    return shs_fail(EINVAL, "cannot send: %s%s%s", encoding->first_name, path->steps, path->reason);
  return shs_fail(EINVAL, "cannot send: %s %d%s%s",
                  encoding->name != NULL ? encoding->name : "value", position + !has_first,
                  path->steps, path->reason);
}

static int finish(struct shs_workspace *workspace, const struct shs_encoding *encoding) {
  struct shs_attachment *attachments = (struct shs_attachment *)workspace->attachments.bytes;
  size_t count = workspace->attachments.length / sizeof *attachments;
  if (workspace->attachments.failed)
    return shs_fail(ENOMEM, "out of memory: there is no room for a message of %zu storages", count);
  for (size_t i = 0; i < count; i++)
    if (attachments[i].storage->memory == NULL)
      return shs_fail(EINVAL, "cannot send: a storage was released while it was being encoded");
  return shs_message_finish(&workspace->message, attachments, count,
                            encoding->copy ? NULL : &encoding->custody, &workspace->memories,
                            &workspace->outgoing);
}

static void start(struct encoder *encoder) {
  shs_workspace_clear(encoder->workspace);
  encoder->depth = 0;
  encoder->modules_scanned = encoder->members_scanned = false;
  if (encoder->encoding->prefix != NULL) {
    put_tag(encoder, SHS_TAG_PREFIX);
    shs_buffer_put_varint(encoder->out, attach(encoder, &encoder->encoding->prefix->bytes, false));
  }
}

static int encode_fully(struct encoder *encoder, int first, int count) {
  lua_State *L = encoder->L;
  if (!shs_codec_check_stack(L, 0))
    return shs_fail(EINVAL, "cannot send %d values: the Lua stack is full", count);
  start(encoder);
  int top = lua_gettop(L), done = 0;
  lua_pushnil(L);
  encoder->roots = encoder->encoding->roots != 0 ? encoder->encoding->roots : top + 1;
  encoder->root_count = 0;
  while (done < count && shs_encode_value(encoder, first + done))
    done++;
  SHS_ASSERT(done < count || (lua_gettop(L) == top + 1 && encoder->depth == 0));
  lua_settop(L, top);
  return done < count ? fail_at(encoder, done) : 0;
}

static int walk(struct encoder *encoder, int first, int count) {
  start(encoder);
  /* A prefix needs its values kept alive, which the quick walk does not do. */
  bool was_quick = encoder->codec->peeks && encoder->encoding->roots == 0 &&
                   shs_encode_quickly(encoder, first, count);
  return was_quick ? 0 : encode_fully(encoder, first, count);
}

static bool has_policy(const struct encoder *encoder, int index) {
  lua_State *L = encoder->L;
  if (lua_type(L, index) != LUA_TTABLE || !lua_getmetatable(L, index))
    return false;
  shs_codec_push(L, encoder->codec, SHS_HOOK_ATTACHED_POLICY);
  bool has_one = lua_rawequal(L, -1, -2);
  lua_pop(L, 2);
  return has_one;
}

/* Walks copies of the values, with the real first one in the place of its stand-in. */
static int walk_with_policy(struct encoder *encoder, int first, int count) {
  enum { VALUE = 1, POLICY, COPIES_ARRAYS };
  lua_State *L = encoder->L;
  if (!lua_checkstack(L, count + 2))
    return shs_fail(EINVAL, "cannot send %d values: the Lua stack is full", count);
  lua_rawgeti(L, first, COPIES_ARRAYS);
  encoder->copies_arrays = lua_toboolean(L, -1);
  lua_pop(L, 1);
  lua_rawgeti(L, first, POLICY);
  encoder->policy = lua_gettop(L);
  lua_rawgeti(L, first, VALUE);
  for (int i = 1; i < count; i++)
    lua_pushvalue(L, first + i);
  int status = walk(encoder, encoder->policy + 1, count);
  lua_settop(L, encoder->policy - 1);
  return status;
}

struct shs_workspace *shs_encode_in_workspace(lua_State *L, int first, int count,
                                              const struct shs_encoding *encoding) {
  struct shs_workspace *workspace = shs_workspace_take(L);
  /* The fields are set one by one, since an initialiser would also clear the large `path`. */
  struct encoder encoder;
  encoder.L = L;
  encoder.encoding = encoding;
  encoder.codec = workspace->codec;
  encoder.workspace = workspace;
  encoder.out = &workspace->message;
  encoder.policy = 0;
  encoder.copies_arrays = false;
  int status = count > 0 && has_policy(&encoder, first) ? walk_with_policy(&encoder, first, count)
                                                        : walk(&encoder, first, count);
  /* Copied views that overlap must be copied together, to overlap in the receiver too. So if both
   * the prefix and the rest have copies, the message is written again without the prefix. */
  if (status == 0 && encoding->prefix != NULL && encoding->prefix->has_copies &&
      shs_workspace_has_copies(workspace)) {
    SHS_ASSERT(encoder.policy == 0);
    struct shs_encoding whole = *encoding;
    whole.prefix = NULL;
    encoder.encoding = &whole;
    status = walk(&encoder, first, count);
  }
  /* Nothing keeps the storages alive any more, but the collector cannot run from here on. */
  if (status == 0)
    status = finish(workspace, encoding);
  if (status < 0) {
    shs_workspace_trim(workspace);
    shs_workspace_return(L, workspace);
    shs_lua_check(L, status);
  }
  return workspace;
}

const struct shs_outgoing *shs_lua_encode(lua_State *L, int first, int count,
                                          const struct shs_encoding *encoding) {
  struct shs_workspace *workspace = shs_encode_in_workspace(L, first, count, encoding);
  shs_workspace_return(L, workspace);
  return &workspace->outgoing;
}
