/* Starting a child of the host's process, ending it, and being one. */
#ifndef SHS_OS_PROCESS_H
#define SHS_OS_PROCESS_H

#include <stddef.h>

#include "os/handle.h"

/* A zeroed one stands for none. */
struct shs_os_child {
  int32_t pid;
  /* The host may reap the child, and its pid may then name another process. This handle cannot. */
  struct shs_os_handle process;
  /* Where the system has such a thing: closing it kills the child and all that it started. */
  struct shs_os_handle group;
  /* A spawned child's standard error, until it calls shs_os_end_transcript. */
  struct shs_os_handle transcript;
};

/* Where this is false, every process is a new program, and shares no descriptor of the user's. */
bool shs_os_can_fork(void);

/* The words that run a LuaJIT like this process's own, to be followed by the interpreter's options.
 * `words` ends with NULL, and points into `text`. */
#define SHS_OS_WORD_ROOM 4096
struct shs_os_command {
  const char *words[6];
  char text[3][SHS_OS_WORD_ROOM];
};
int shs_os_interpreter(struct shs_os_command *command);

/* Both start a child that no signal or Ctrl-C disturbs. In a forked child `pid` is 0. */
int shs_os_child_fork(struct shs_os_child *child);
/* The program is looked for on PATH. It may call shs_os_inherit for each of `shared`, as long as
 * this process keeps them open. `*error_stream` is set before it starts, for it to pass to
 * shs_os_end_transcript. */
int shs_os_child_spawn(struct shs_os_child *child, const char *const arguments[],
                       const struct shs_os_handle *shared, size_t count,
                       struct shs_os_handle *error_stream);
void shs_os_child_read_transcript(const struct shs_os_child *child, char *text, size_t room);
bool shs_os_child_has_ended(const struct shs_os_child *child);
/* Whether it is known to have crashed or been killed. */
bool shs_os_child_was_killed(const struct shs_os_child *child);
void shs_os_child_kill(const struct shs_os_child *child);
/* Lets it go on if it was stopped, waits for its end, and leaves none in its place. */
void shs_os_child_reap(struct shs_os_child *child);

/* Checks a descriptor that the user wants a child to have: -EBADF, or -ENOTSUP if none can be. */
int shs_os_shareable_descriptor(int number, struct shs_os_handle *handle);

/* In a spawned child, or a worker of one: gives its own handle for one that `parent` shared. */
int shs_os_inherit(int32_t parent, struct shs_os_handle shared, struct shs_os_handle *own);
/* In a spawned child: takes the parent's standard error, and passes on what was written so far. */
void shs_os_end_transcript(int32_t parent, struct shs_os_handle error_stream);

/* Names this process in the system's lists. */
void shs_os_set_title(const char *title);
/* Cheap when standard output has nothing buffered. */
void shs_os_flush_output(void);
/* Writes out what the process has buffered, and ends it without the host's exit handlers. */
_Noreturn void shs_os_leave(int status);

#endif
