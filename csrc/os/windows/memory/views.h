/* Views of sections. Windows does not say which memory an address leads to, and a wait between
 * processes must know, so the shared views are listed. */
#ifndef SHS_OS_WINDOWS_MEMORY_VIEWS_H
#define SHS_OS_WINDOWS_MEMORY_VIEWS_H

#include "os/memory.h"

/* Where a byte is, in terms that every process which maps it agrees on. */
struct shs_win32_place {
  uint64_t object, offset;
};

/* Maps from `place.offset`; with 0 bytes, to the section's end. shs_os_unmap ends the view. */
int shs_win32_map_view(struct shs_os_handle section, struct shs_win32_place place, size_t bytes,
                       enum shs_map_mode mode, void **address);
/* Gives a shared view the handle of its file, to be closed with it; and finds that by any address
 * in the view. Flushing needs it. */
void shs_win32_set_file_of_view(const void *address, struct shs_os_handle file);
struct shs_os_handle shs_win32_file_of_view(const void *address);
/* An address that is in no shared view gets a place of this process's own. */
struct shs_win32_place shs_win32_place_of(const void *address);
/* The bytes from an address on that are committed, in whole pages. */
size_t shs_win32_committed_bytes(const void *address);

#endif
