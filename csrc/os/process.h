/* Starting and ending processes. */
#ifndef SHS_OS_PROCESS_H
#define SHS_OS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A child of the host's process. The host may reap it, so its pid alone may come to
 * mean another. */
struct shs_os_child {
  int32_t pid;
  int fd; /* from shs_os_process_open */
};

/* A descriptor that turns readable when the process ends; -1 if there can be none. */
int shs_os_process_open(int32_t pid);

/* Both start the child with every signal blocked. In a forked child `pid` is 0. */
int shs_os_child_fork(struct shs_os_child *child);
/* The program is looked for on PATH. It inherits `fds`, whether close-on-exec or not. Its standard
 * error is the file `transcript`. */
int shs_os_child_spawn(struct shs_os_child *child, const char *const arguments[], const int *fds,
                       size_t count, int transcript);
void shs_os_read_transcript(int transcript, char *text, size_t room);
/* In that program: makes `error_stream` its standard error, or closes that if it is -1, and passes
 * on what was written so far. */
void shs_os_end_transcript(int error_stream);
void shs_os_child_kill(const struct shs_os_child *child);
bool shs_os_child_has_ended(const struct shs_os_child *child);
/* Whether it is known to have been ended by a signal. */
bool shs_os_child_was_killed(const struct shs_os_child *child);
/* Lets it go on if it was stopped, waits for its end, and closes `fd`. */
void shs_os_child_reap(struct shs_os_child *child);

/* The path of this process's program, or "" if it is unknown. */
void shs_os_program_path(char *path, size_t room);
void shs_os_set_title(const char *title);
/* Writes out what the process has buffered, and ends it without the host's exit handlers. */
_Noreturn void shs_os_leave(int status);
/* Cheap when standard output has nothing buffered. */
void shs_os_flush_output(void);

#endif
