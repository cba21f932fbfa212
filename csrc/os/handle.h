/* Something that the system keeps open for this process: a descriptor on Linux, and a HANDLE on
 * Windows. A zeroed one stands for none. No program that the process starts inherits one unasked.
 */
#ifndef SHS_OS_HANDLE_H
#define SHS_OS_HANDLE_H

#include <stdbool.h>
#include <stdint.h>

struct shs_os_handle {
  uint32_t opaque;
};
#define SHS_NO_HANDLE ((struct shs_os_handle){0})

static inline bool shs_os_handle_is_set(struct shs_os_handle handle) {
  return handle.opaque != 0;
}

/* The system's own number for it, or -1 for none: to tell to the caller or to another process. */
static inline int32_t shs_os_handle_number(struct shs_os_handle handle) {
  return (int32_t)(handle.opaque - 1);
}

/* The reverse. A negative number gives none. */
static inline struct shs_os_handle shs_os_handle_from_number(int32_t number) {
  return (struct shs_os_handle){number < 0 ? 0 : (uint32_t)number + 1};
}

/* Between handles and the descriptors of the C library, which the public interface deals in.
 * Neither makes a copy. The second gives -EOPNOTSUPP on a system whose handles are not descriptors.
 */
struct shs_os_handle shs_os_handle_of_descriptor(int descriptor);
int shs_os_descriptor_of(struct shs_os_handle handle);

/* Closes it, if it is set, and leaves none in its place. */
void shs_os_handle_close(struct shs_os_handle *handle);
int shs_os_handle_duplicate(struct shs_os_handle handle, struct shs_os_handle *copy);

#endif
