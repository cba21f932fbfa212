/* Assertions. The sanitizer, fuzz and probe builds check them, and the normal build only compiles
 * them.
 *
 * An assertion states what the code guarantees: it must hold whichever process was killed at
 * whichever step, and whatever bytes a handle or message has. Its condition has no side effects. */
#ifndef SHS_OS_ASSERT_H
#define SHS_OS_ASSERT_H

#ifndef SHSTORE_ASSERTIONS
#define SHSTORE_ASSERTIONS 0
#endif

/* Prints the condition and its place, and aborts. */
_Noreturn void shs_os_assertion_failed(const char *condition, const char *file, int line);

#if SHSTORE_ASSERTIONS
#define SHS_ASSERT(condition)                                                                      \
  ((condition) ? (void)0 : shs_os_assertion_failed(#condition, __FILE__, __LINE__))
#else
#define SHS_ASSERT(condition) ((void)(0 && (condition)))
#endif

#endif
