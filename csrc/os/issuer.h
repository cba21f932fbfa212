/* The process whose handle a reference names, and why it cannot be reached. */
#ifndef SHS_OS_ISSUER_H
#define SHS_OS_ISSUER_H

#include "os/file.h"

struct shs_os_issuer {
  int32_t pid;
  uint32_t uid;
  uint32_t space; /* its pid namespace, or its session on Windows; 0 if unknown */
};

void shs_os_issuer_self(struct shs_os_issuer *issuer);
/* True when it is known to have ended. False proves nothing: pids are reused, and mean nothing in
 * another namespace. */
bool shs_os_issuer_is_gone(const struct shs_os_issuer *issuer);
/* Whether it may still have a handle under that number, which this process cannot see. */
bool shs_os_issuer_hides(const struct shs_os_issuer *issuer, int32_t number);
/* Opens the file that it has under that number, provided that the file has that id. -ESTALE if
 * there is no such handle any more, and -EACCES if there may be, but it is out of reach. */
int shs_os_issuer_open_file(const struct shs_os_issuer *issuer, int32_t number,
                            const struct shs_file_id *id, int flags, struct shs_os_handle *file,
                            struct shs_file_facts *facts);

#endif
