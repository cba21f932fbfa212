#include "os/probe.h"
#include "os/windows/runtime.h"

struct shs_os_handle shs_os_handle_of_descriptor(int descriptor) {
  return shs_win32_handle_in_runtime(descriptor);
}

int shs_os_descriptor_of(struct shs_os_handle handle) {
  (void)handle;
  return -EOPNOTSUPP;
}

void shs_os_handle_close(struct shs_os_handle *handle) {
  if (shs_os_handle_is_set(*handle))
    CloseHandle(shs_win32_of(*handle));
  *handle = SHS_NO_HANDLE;
}

int shs_os_handle_duplicate(struct shs_os_handle handle, struct shs_os_handle *copy) {
  HANDLE self = GetCurrentProcess(), made = NULL;
  *copy = SHS_NO_HANDLE;
  if (SHS_FAULT("dup"))
    return -EMFILE;
  if (!DuplicateHandle(self, shs_win32_of(handle), self, &made, 0, FALSE, DUPLICATE_SAME_ACCESS))
    return shs_win32_failure();
  return shs_win32_adopt(made, copy);
}
