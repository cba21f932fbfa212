#include "lua/codec/path.h"

#include <ctype.h>
#include <lauxlib.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define LONGEST_KEY 48
#define ELLIPSIS "..."

void shs_path_end_with(struct shs_path *path, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(path->reason, sizeof path->reason, format, arguments);
  va_end(arguments);
  path->steps[0] = '\0';
}

void shs_path_add(struct shs_path *path, const char *format, ...) {
  char step[SHS_LONGEST_STEP];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(step, sizeof step, format, arguments);
  va_end(arguments);
  size_t added = strlen(step), length = strlen(path->steps) + added;
  memmove(path->steps + added, path->steps, length - added + 1);
  memcpy(path->steps, step, added);
  if (length > SHS_LONGEST_STEPS) {
    enum { HALF = SHS_LONGEST_STEPS / 2 };
    memmove(path->steps + HALF, path->steps + length - HALF, HALF + 1);
    memset(path->steps + HALF - strlen(ELLIPSIS), '.', strlen(ELLIPSIS));
  }
}

static void add_string_key(struct shs_path *path, const char *key, size_t length) {
  char shown[LONGEST_KEY + 1] = "";
  bool is_cut = length > LONGEST_KEY;
  bool is_name = length > 0 && !is_cut && !isdigit((unsigned char)key[0]);
  for (size_t i = 0; i < length && i < LONGEST_KEY; i++) {
    unsigned char letter = (unsigned char)key[i];
    is_name = is_name && (isalnum(letter) || letter == '_');
    shown[i] = iscntrl(letter) ? '?' : key[i];
  }
  if (is_name)
    shs_path_add(path, ".%s", shown);
  else
    shs_path_add(path, "[\"%s%s\"]", shown, is_cut ? ELLIPSIS : "");
}

void shs_path_add_key(struct shs_path *path, lua_State *L, int index) {
  size_t length;
  const char *key;
  switch (lua_type(L, index)) {
  case LUA_TSTRING:
    key = lua_tolstring(L, index, &length);
    add_string_key(path, key, length);
    break;
  case LUA_TNUMBER:
    shs_path_add(path, "[%.14g]", lua_tonumber(L, index));
    break;
  case LUA_TBOOLEAN:
    shs_path_add(path, "[%s]", lua_toboolean(L, index) ? "true" : "false");
    break;
  default:
    shs_path_add(path, "[a %s]", luaL_typename(L, index));
  }
}
