#include "lua/codec/prefix.h"

#include "lua/codec/state.h"

int shs_lua_end_prefix(lua_State *L) {
  struct shs_prefix *prefix = lua_touserdata(L, 1);
  shs_storage_release(&prefix->bytes);
  shs_seen_free(&prefix->seen);
  shs_codec_release_memories(&prefix->memories);
  return 0;
}

/* Takes over what the workspace has just written. */
static int fill(struct shs_prefix *prefix, struct shs_workspace *workspace) {
  const struct shs_outgoing *message = &workspace->outgoing;
  struct shs_placement heap = {.method = SHS_HEAP, .device = SHS_HOST, .contents = message->bytes};
  struct shs_layout layout = shs_flat_layout(SHS_UINT8, (int64_t)message->length);
  int status = shs_storage_create(&heap, &layout, &prefix->bytes);
  if (status < 0)
    return status;
  for (size_t i = 0; i < message->memory_count; i++)
    shs_memory_retain(message->memories[i]);
  prefix->memories = workspace->memories;
  prefix->has_copies = shs_workspace_has_copies(workspace);
  prefix->seen = workspace->seen;
  workspace->memories = (struct shs_buffer){0};
  workspace->seen = (struct shs_seen){0};
  return 0;
}

int shs_lua_new_prefix(lua_State *L) {
  int count = lua_gettop(L);
  struct shs_prefix *prefix = shs_codec_push_zeroed(L, sizeof *prefix, shs_lua_end_prefix);
  lua_newtable(L);
  lua_pushvalue(L, -1);
  lua_setfenv(L, count + 1);
  struct shs_encoding encoding = {
      .functions = true, .first_name = "fn", .name = "argument", .roots = count + 2};
  for (int attempt = 1;; attempt++) {
    struct shs_workspace *workspace = shs_encode_in_workspace(L, 1, count, &encoding);
    int status = fill(prefix, workspace);
    if (status < 0)
      shs_outgoing_abort(&workspace->outgoing);
    shs_workspace_return(L, workspace);
    if (status == 0)
      break;
    if (attempt == 2 || !shs_lua_collect_for(L, status))
      shs_lua_check(L, status);
  }
  lua_settop(L, count + 1);
  return 1;
}
