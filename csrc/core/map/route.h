/* What a reference to "fd" or "file" memory says: a range of a file, and the ways to reach it.
 * docs/formats/handles.md has the bytes. Nothing here opens anything. */
#ifndef SHS_CORE_MAP_ROUTE_H
#define SHS_CORE_MAP_ROUTE_H

#include "core/map/pages.h"
#include "os/issuer.h"

struct shs_route {
  struct shs_extent extent;
  /* The issuer's handle for the file, if the route leads through it. */
  struct shs_os_handle handle;
  struct shs_os_issuer issuer;
  /* Where a copy of it is among the descriptors beside the message, or -1. */
  int passed;
  /* An escrow's reference follows the route. */
  bool is_in_escrow;
  /* Empty if there is none. */
  char path[SHS_MAX_PATH];
};

void shs_route_write(const struct shs_route *route, struct shs_writer *reference);
/* False if the untrusted bytes make no sense. */
bool shs_route_read(struct shs_reader *reference, struct shs_route *route);

#endif
