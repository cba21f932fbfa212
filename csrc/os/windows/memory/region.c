/* A region is a section of the paging file, named by its label, whose pages start out reserved. It
 * begins with a preface that describes it. A liveness lock is a named event, which is held for as
 * long as it exists. */
#include "os/region.h"

#include <inttypes.h>
#include <stdio.h>

#include "os/assert.h"
#include "os/probe.h"
#include "os/system.h"
#include "os/windows/memory/named.h"
#include "os/windows/memory/views.h"
#include "os/windows/win32.h"

#define PREFACE_BYTES SHS_OS_REGION_ALIGNMENT
#define NAME_ROOM 48

struct preface {
  uint64_t id, size;
};

static uint64_t round_up(uint64_t bytes) {
  return (bytes + SHS_OS_REGION_ALIGNMENT - 1) & -(uint64_t)SHS_OS_REGION_ALIGNMENT;
}

/* Reserving takes kernel memory, and no more can be committed than the commit limit. The paging
 * file may yet grow, so there is room for twice that. */
static uint64_t useful_size(uint64_t capacity) {
  MEMORYSTATUSEX machine = {.dwLength = sizeof machine};
  uint64_t most = GlobalMemoryStatusEx(&machine) ? 2 * machine.ullTotalPageFile : capacity;
  return round_up((capacity < most ? capacity : most) + 1);
}

static int map_preface(struct shs_os_handle section, struct preface **preface) {
  return shs_win32_map_view(section, (struct shs_win32_place){0}, PREFACE_BYTES, SHS_MAP_SHARED,
                            (void **)preface);
}

static int write_preface(const struct shs_os_region *region) {
  struct preface *preface = NULL;
  int status = map_preface(region->handle, &preface);
  if (status != 0)
    return status;
  if (VirtualAlloc(preface, sizeof *preface, MEM_COMMIT, PAGE_READWRITE) != NULL)
    *preface = (struct preface){region->id, region->size};
  else
    status = -ENOMEM;
  shs_os_unmap(preface, PREFACE_BYTES);
  return status;
}

int shs_os_region_create(const char *label, uint64_t capacity, struct shs_os_region *region) {
  *region = (struct shs_os_region){.id = shs_os_random(), .size = useful_size(capacity)};
  int status =
      shs_win32_section_create(label, PREFACE_BYTES + region->size, false, &region->handle);
  if (status == 0 && (status = write_preface(region)) < 0)
    shs_os_region_close(region);
  return status;
}

int shs_os_region_adopt(struct shs_os_handle handle, struct shs_os_region *region) {
  struct preface *preface = NULL;
  int status = map_preface(handle, &preface);
  if (status == 0) {
    if (shs_os_is_committed(preface, sizeof *preface))
      *region = (struct shs_os_region){handle, preface->id, preface->size};
    else
      status = -ESTALE;
    shs_os_unmap(preface, PREFACE_BYTES);
  }
  if (status != 0)
    shs_os_handle_close(&handle);
  return status;
}

int shs_os_region_attach(const char *label, int32_t pid, int32_t number,
                         struct shs_os_region *region) {
  (void)pid, (void)number;
  struct shs_os_handle section;
  int status = shs_win32_section_open(label, &section);
  if (status == -ENOENT || status == -EINVAL)
    return -ESTALE;
  return status < 0 ? status : shs_os_region_adopt(section, region);
}

void shs_os_region_close(struct shs_os_region *region) {
  shs_os_handle_close(&region->handle);
  *region = (struct shs_os_region){0};
}

/* No program closes handles that it did not open, or changes its user. */
int shs_os_region_check(const struct shs_os_region *region) {
  (void)region;
  return 0;
}

bool shs_os_region_is_accessible(const struct shs_os_region *region) {
  (void)region;
  return true;
}

/* A view cannot pass the end of its section. */
int shs_os_region_map(const struct shs_os_region *region, uint64_t offset, size_t bytes,
                      void **address) {
  if (offset >= region->size)
    return -ENOMEM;
  struct shs_win32_place place = {region->id, PREFACE_BYTES + offset};
  return shs_win32_map_view(region->handle, place,
                            bytes < region->size - offset ? bytes : region->size - offset,
                            SHS_MAP_SHARED, address);
}

/* Pages are committed and discarded through a view, and that holds for every other view too. This
 * one is longer than the range, since wine does not tell others when the whole of a view is
 * committed. */
static int with_view(const struct shs_os_region *region, uint64_t offset, uint64_t bytes,
                     int (*change)(char *start, size_t bytes)) {
  size_t lead = offset % SHS_OS_REGION_ALIGNMENT;
  void *view = NULL;
  int status = shs_os_region_map(region, offset - lead, lead + bytes + shs_os_page_size(), &view);
  if (status != 0)
    return status;
  status = change((char *)view + lead, bytes);
  shs_os_unmap(view, lead + bytes);
  return status;
}

static int commit(char *start, size_t bytes) {
  MEMORY_BASIC_INFORMATION run;
  bool is_new = VirtualQuery(start, &run, sizeof run) != 0 && run.State == MEM_RESERVE &&
                run.RegionSize >= bytes;
  if (VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE) == NULL)
    return -ENOMEM;
  return is_new ? 0 : SHS_OS_NOT_ZEROED;
}

int shs_os_region_commit(const struct shs_os_region *region, uint64_t offset, uint64_t bytes) {
  if (SHS_FAULT("VirtualAlloc") || offset >= region->size || bytes >= region->size - offset)
    return -ENOMEM;
  return with_view(region, offset, bytes, commit);
}

/* A section's pages cannot be decommitted. Resetting lets the system take them without writing them
 * out, after which they hold anything. After a failed commit, some may only be reserved. */
static int reset(char *start, size_t bytes) {
  MEMORY_BASIC_INFORMATION run;
  for (size_t done = 0, part; done < bytes; done += part) {
    if (VirtualQuery(start + done, &run, sizeof run) == 0)
      return shs_win32_failure();
    part = run.RegionSize < bytes - done ? run.RegionSize : bytes - done;
    if (run.State == MEM_COMMIT &&
        VirtualAlloc(start + done, part, MEM_RESET, PAGE_NOACCESS) == NULL)
      return shs_win32_failure();
  }
  return 0;
}

int shs_os_region_discard(const struct shs_os_region *region, uint64_t offset, uint64_t bytes) {
  SHS_ASSERT(offset % shs_os_page_size() == 0 && bytes % shs_os_page_size() == 0);
  if (SHS_FAULT("punch"))
    return -EOPNOTSUPP;
  if (offset >= region->size)
    return 0;
  return with_view(region, offset, bytes < region->size - offset ? bytes : region->size - offset,
                   reset);
}

static const char *lock_name(const struct shs_os_region *region, uint32_t number,
                             char name[static NAME_ROOM]) {
  (void)snprintf(name, NAME_ROOM, "shstore-alive-%016" PRIx64 "-%" PRIu32, region->id, number);
  return name;
}

int shs_os_liveness_acquire(const struct shs_os_region *region, uint32_t number,
                            struct shs_os_liveness *lock) {
  char name[NAME_ROOM];
  *lock = (struct shs_os_liveness){0};
  if (SHS_FAULT("CreateEvent"))
    return -ENOMEM;
  int status = shs_win32_event_create(lock_name(region, number, name), &lock->handle);
  if (status <= 0)
    return status;
  shs_os_liveness_release(lock);
  return -EAGAIN;
}

int shs_os_liveness_bind(struct shs_os_liveness *lock) {
  (void)lock;
  return 0;
}

void shs_os_liveness_release(struct shs_os_liveness *lock) {
  shs_os_handle_close(&lock->handle);
}

/* Another process that is testing it makes it seem held for that moment, which is the safe error.
 */
bool shs_os_liveness_is_held(const struct shs_os_region *region, uint32_t number) {
  char name[NAME_ROOM];
  struct shs_os_handle event;
  int status = shs_win32_event_open(lock_name(region, number, name), &event);
  shs_os_handle_close(&event);
  return status != -ENOENT;
}
