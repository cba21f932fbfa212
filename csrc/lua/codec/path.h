/* Why a value cannot be sent, and the way to it: "value.items[3].co is a coroutine". It is written
 * backwards, as the encoder unwinds, so that a walk that succeeds pays nothing for it. */
#ifndef SHS_LUA_CODEC_PATH_H
#define SHS_LUA_CODEC_PATH_H

#include <lua.h>

#include "core/base/error.h"

#define SHS_LONGEST_STEP 96
#define SHS_LONGEST_STEPS 200

struct shs_path {
  char steps[SHS_LONGEST_STEPS + SHS_LONGEST_STEP];
  char reason[512];
};

/* Sets the reason, with which the text ends. */
void shs_path_end_with(struct shs_path *path, const char *format, ...) SHS_PRINTF(2, 3);
/* Puts a step in front. In a very long path, "..." stands for the middle. */
void shs_path_add(struct shs_path *path, const char *format, ...) SHS_PRINTF(2, 3);
/* Puts in front the step through the key at `index`. */
void shs_path_add_key(struct shs_path *path, lua_State *L, int index);

#endif
