/* A notifier is an event that stays set until it is reset. */
#include "os/notifier.h"

#include "os/probe.h"
#include "os/windows/win32.h"

int shs_os_notifier_open(struct shs_os_handle *notifier) {
  if (SHS_FAULT("CreateEvent"))
    return -ENOMEM;
  return shs_win32_adopt(CreateEventW(shs_win32_user_only(), TRUE, FALSE, NULL), notifier);
}

void shs_os_notifier_set(struct shs_os_handle notifier) {
  SetEvent(shs_win32_of(notifier));
}

bool shs_os_notifier_clear(struct shs_os_handle notifier) {
  return WaitForSingleObject(shs_win32_of(notifier), 0) == WAIT_OBJECT_0 &&
         ResetEvent(shs_win32_of(notifier));
}

/* A link here does not tell of its far end's closing. Only shs_os_await_any waits on a listener,
 * and its caller looks again at each -EINTR. */
int shs_os_listener_open(struct shs_os_handle notifier, struct shs_os_handle link,
                         struct shs_os_handle *listener) {
  (void)link;
  return shs_os_handle_duplicate(notifier, listener);
}

void shs_os_listener_forget(struct shs_os_handle listener, struct shs_os_handle link) {
  (void)listener, (void)link;
}
