/* Gives mingw what the portable code takes for granted. The build includes this ahead of each
 * file. */
#ifndef SHS_OS_WINDOWS_PRELUDE_H
#define SHS_OS_WINDOWS_PRELUDE_H

/* For the errno values that Windows lacks, which callers need too. */
#include "shstore.h"

/* _GNU_SOURCE selects mingw's own printf, which follows C99. To gcc, a format of the kind
 * `printf` is Microsoft's, which has no %zu. */
#ifndef __clang__
#define format(kind, at, first) format(gnu_##kind, at, first)
#endif

#endif
