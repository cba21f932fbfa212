/* Things that a thread, or the host's event loop, can wait on together with others. */
#ifndef SHS_OS_NOTIFIER_H
#define SHS_OS_NOTIFIER_H

#include <stddef.h>

#include "os/handle.h"

/* A notifier is readable from when it is set until it is cleared. */
int shs_os_notifier_open(struct shs_os_handle *notifier);
void shs_os_notifier_set(struct shs_os_handle notifier);
/* Returns whether it was set. */
bool shs_os_notifier_clear(struct shs_os_handle notifier);

/* A listener is readable while the notifier is set. If it is given a link, it is also readable from
 * when the other end of that is closed until shs_os_listener_forget. */
int shs_os_listener_open(struct shs_os_handle notifier, struct shs_os_handle link,
                         struct shs_os_handle *listener);
void shs_os_listener_forget(struct shs_os_handle listener, struct shs_os_handle link);

/* Sleeps until one of these notifiers or listeners is readable, and leaves it so: 0, -ETIMEDOUT,
 * -EINTR on any handled signal, or -ENOMEM. */
int shs_os_await_any(const struct shs_os_handle *handles, size_t count, int64_t deadline);

/* The number by which a host's event loop can poll either; -ENOTSUP where there is no such thing.
 */
int shs_os_event_loop_descriptor(struct shs_os_handle handle);

#endif
