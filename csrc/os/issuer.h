/* The process whose descriptor a reference names, and why it cannot be reached. */
#ifndef SHS_OS_ISSUER_H
#define SHS_OS_ISSUER_H

#include <stdbool.h>
#include <stdint.h>

struct shs_os_issuer {
  int32_t pid;
  uint32_t uid;
  uint32_t space; /* the namespace in which `pid` has its meaning; 0 if unknown */
};

void shs_os_issuer_self(struct shs_os_issuer *issuer);
/* True when it is known to have ended. False proves nothing: pids are reused, and mean nothing in
 * another namespace. */
bool shs_os_issuer_is_gone(const struct shs_os_issuer *issuer);
/* Pins the file behind one of its descriptors, for shs_os_file_examine and shs_os_file_reopen,
 * without the effects that opening a device or a pipe has. -ESTALE if there is no such descriptor
 * any more, and -EACCES if there may be, but it is out of reach. */
int shs_os_issuer_pin(const struct shs_os_issuer *issuer, int fd);

#endif
