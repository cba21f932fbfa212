/* A beacon is a numbered sign of life on a file, which the kernel puts out when its
 * process ends. */
#ifndef SHS_OS_BEACON_H
#define SHS_OS_BEACON_H

#include <stdbool.h>
#include <stdint.h>

/* Lighting one returns the descriptor that keeps it lit, or -EAGAIN if it is lit already. */
int shs_os_beacon_light(int fd, uint32_t number);
/* Trades that descriptor for a mapping, which closing descriptors cannot end and no child
 * inherits. On failure the descriptor stays open and the beacon lit. */
int shs_os_beacon_keep(int beacon_fd, void **keeper);
void shs_os_beacon_put_out(void *keeper);
/* False only when the beacon is known to be out. */
bool shs_os_beacon_is_lit(int fd, uint32_t number);

#endif
