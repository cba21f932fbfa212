#include "core/map/route.h"
#include "os/memory.h"

enum {
  WRITABLE = 1,
  HAS_DESCRIPTOR = 2,
  PASSED = 4,
  IN_ESCROW = 8,
  ANONYMOUS = 16,
  ALL_FLAGS = 31
};

void shs_route_write(const struct shs_route *route, struct shs_writer *reference) {
  const struct shs_extent *extent = &route->extent;
  uint8_t flags = (extent->mode == SHS_MAP_SHARED ? WRITABLE : 0) |
                  (shs_os_handle_is_set(route->handle) ? HAS_DESCRIPTOR : 0) |
                  (route->passed >= 0 ? PASSED : 0) | (route->is_in_escrow ? IN_ESCROW : 0) |
                  (extent->is_anonymous ? ANONYMOUS : 0);
  size_t path_length = strlen(route->path);
  const uint64_t numbers[] = {extent->file.device, extent->file.inode, extent->file.birth,
                              extent->file.serial, extent->offset,     extent->bytes,
                              path_length};
  shs_put(reference, &flags, 1);
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
    shs_put_varint(reference, numbers[i]);
  shs_put(reference, route->path, path_length);
  if (shs_os_handle_is_set(route->handle)) {
    shs_put_varint(reference, (uint64_t)shs_os_handle_number(route->handle));
    shs_put_varint(reference, (uint64_t)route->issuer.pid);
    shs_put_varint(reference, route->issuer.uid);
    shs_put_varint(reference, route->issuer.space);
  }
  if (route->passed >= 0)
    shs_put_varint(reference, (uint64_t)route->passed);
}

static void read_extent(struct shs_reader *reference, struct shs_extent *extent) {
  extent->file.device = shs_get_varint(reference);
  extent->file.inode = shs_get_varint(reference);
  extent->file.birth = shs_get_varint(reference);
  extent->file.serial = shs_get_varint(reference);
  extent->offset = shs_get_varint_up_to(reference, INT64_MAX);
  extent->bytes = shs_get_varint_up_to(reference, INT64_MAX - extent->offset);
}

static bool read_path(struct shs_reader *reference, char path[SHS_MAX_PATH]) {
  size_t length = shs_get_varint_up_to(reference, SHS_MAX_PATH - 1);
  shs_get(reference, path, length);
  path[length] = '\0';
  return length == 0 || (shs_os_path_is_absolute(path) && strlen(path) == length);
}

bool shs_route_read(struct shs_reader *reference, struct shs_route *route) {
  uint64_t flags = shs_get_varint_up_to(reference, ALL_FLAGS);
  route->extent.mode = (flags & WRITABLE) != 0 ? SHS_MAP_SHARED : SHS_MAP_READ;
  route->extent.is_anonymous = (flags & ANONYMOUS) != 0;
  route->is_in_escrow = (flags & IN_ESCROW) != 0;
  read_extent(reference, &route->extent);
  if (!read_path(reference, route->path))
    return false;
  route->handle = SHS_NO_HANDLE;
  if ((flags & HAS_DESCRIPTOR) != 0) {
    route->handle = shs_os_handle_from_number((int32_t)shs_get_varint_up_to(reference, INT32_MAX));
    route->issuer.pid = (int32_t)shs_get_varint_up_to(reference, INT32_MAX);
    route->issuer.uid = (uint32_t)shs_get_varint_up_to(reference, UINT32_MAX);
    route->issuer.space = (uint32_t)shs_get_varint_up_to(reference, UINT32_MAX);
  }
  route->passed = (flags & PASSED) != 0 ? (int)shs_get_varint_up_to(reference, INT32_MAX) : -1;
  return !reference->failed && (shs_os_handle_is_set(route->handle) || route->path[0] != '\0');
}
