/* From the core upwards, a failure is a negative errno and a message kept for each thread. */
#ifndef SHS_CORE_BASE_ERROR_H
#define SHS_CORE_BASE_ERROR_H

#include <stdint.h>

#include "os/error.h"

#define SHS_ERROR_ROOM 1024

/* Has the compiler check a format. To gcc for Windows, `printf` is Microsoft's, which has no %zu.
 */
#ifdef __clang__
#define SHS_PRINTF(at, first) __attribute__((format(printf, at, first)))
#else
#define SHS_PRINTF(at, first) __attribute__((format(gnu_printf, at, first)))
#endif

void shs_error_set(const char *format, ...) SHS_PRINTF(1, 2);
void shs_error_set_system(int status, const char *format, ...) SHS_PRINTF(2, 3);
void shs_error_set_version(const char *what, uint64_t found, uint64_t known);

/* Sets the message, and is `-code`: return shs_fail(EINVAL, "..."). The old message may be an
 * argument of the new one. */
#define shs_fail(code, ...) (shs_error_set(__VA_ARGS__), -(code))
/* For a negative `status` from the os layer: appends its cause, naming any limit that was hit. */
#define shs_fail_system(status, ...) (shs_error_set_system(status, __VA_ARGS__), (status))

/* Refuses `what`, such as "the handle", for being in a format that this release does not read. */
#define shs_fail_version(what, found, known)                                                       \
  (shs_error_set_version(what, found, known), -EPROTONOSUPPORT)

const char *shs_error_message(void);
/* A copy of the message, for code that is about to do something that may set another. */
struct shs_saved_error {
  char message[SHS_ERROR_ROOM];
};
void shs_error_save(struct shs_saved_error *saved);
void shs_error_restore(const struct shs_saved_error *saved);

/* "ENOENT" for -ENOENT. */
const char *shs_error_name(int status);

#endif
