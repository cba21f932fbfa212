#include "os/windows/memory/views.h"

#include <stdlib.h>
#include <string.h>

#include "os/assert.h"
#include "os/probe.h"
#include "os/region.h"
#include "os/windows/win32.h"

struct view {
  const char *start;
  size_t bytes;
  struct shs_win32_place place;
  struct shs_os_handle file;
};

/* In order of address. */
static struct {
  SRWLOCK lock;
  struct view *list;
  size_t count, room;
} views = {SRWLOCK_INIT, NULL, 0, 0};

/* How many views start at or below the address. */
static size_t rank(const void *address) {
  size_t low = 0;
  for (size_t high = views.count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if ((uintptr_t)views.list[middle].start <= (uintptr_t)address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool make_room(void) {
  if (views.count < views.room)
    return true;
  size_t room = views.room * 2 + 32;
  struct view *list = realloc(views.list, room * sizeof *list);
  if (list != NULL) {
    views.list = list;
    views.room = room;
  }
  return list != NULL;
}

static bool add(struct view view) {
  AcquireSRWLockExclusive(&views.lock);
  bool has_room = make_room();
  if (has_room) {
    size_t at = rank(view.start);
    memmove(views.list + at + 1, views.list + at, (views.count++ - at) * sizeof view);
    views.list[at] = view;
  }
  ReleaseSRWLockExclusive(&views.lock);
  return has_room;
}

/* NULL if the address is in none. The caller has the lock. */
static struct view *view_at(const void *address) {
  size_t after = rank(address);
  struct view *view = after > 0 ? &views.list[after - 1] : NULL;
  bool is_inside = view != NULL && (address == view->start ||
                                    (uintptr_t)address - (uintptr_t)view->start < view->bytes);
  return is_inside ? view : NULL;
}

/* Gives the handle that it had. */
static struct shs_os_handle forget(const void *start) {
  AcquireSRWLockExclusive(&views.lock);
  struct view *view = view_at(start);
  struct shs_os_handle file = view != NULL ? view->file : SHS_NO_HANDLE;
  if (view != NULL)
    memmove(view, view + 1, (size_t)(views.list + --views.count - view) * sizeof *view);
  ReleaseSRWLockExclusive(&views.lock);
  return file;
}

void shs_win32_set_file_of_view(const void *address, struct shs_os_handle file) {
  AcquireSRWLockExclusive(&views.lock);
  struct view *view = view_at(address);
  SHS_ASSERT(view != NULL);
  view->file = file;
  ReleaseSRWLockExclusive(&views.lock);
}

struct shs_os_handle shs_win32_file_of_view(const void *address) {
  AcquireSRWLockShared(&views.lock);
  const struct view *view = view_at(address);
  struct shs_os_handle file = view != NULL ? view->file : SHS_NO_HANDLE;
  ReleaseSRWLockShared(&views.lock);
  return file;
}

struct shs_win32_place shs_win32_place_of(const void *address) {
  struct shs_win32_place place = {GetCurrentProcessId(), (uintptr_t)address};
  AcquireSRWLockShared(&views.lock);
  const struct view *view = view_at(address);
  if (view != NULL)
    place = (struct shs_win32_place){
        view->place.object, view->place.offset + (uint64_t)((const char *)address - view->start)};
  ReleaseSRWLockShared(&views.lock);
  return place;
}

size_t shs_win32_committed_bytes(const void *address) {
  MEMORY_BASIC_INFORMATION run;
  if (VirtualQuery(address, &run, sizeof run) == 0 || run.State != MEM_COMMIT)
    return 0;
  return run.RegionSize - ((uintptr_t)address - (uintptr_t)run.BaseAddress);
}

bool shs_os_is_committed(const void *address, size_t bytes) {
  for (size_t done = 0, part; done < bytes; done += part)
    if ((part = shs_win32_committed_bytes((const char *)address + done)) == 0)
      return false;
  return true;
}

int shs_win32_map_view(struct shs_os_handle section, struct shs_win32_place place, size_t bytes,
                       enum shs_map_mode mode, void **address) {
  static const DWORD access[] = {[SHS_MAP_READ] = FILE_MAP_READ,
                                 [SHS_MAP_PRIVATE] = FILE_MAP_COPY,
                                 [SHS_MAP_SHARED] = FILE_MAP_WRITE};
  SHS_ASSERT(place.offset % SHS_OS_REGION_ALIGNMENT == 0);
  if (SHS_FAULT("mmap"))
    return -ENOMEM;
  char *start = MapViewOfFile(shs_win32_of(section), access[mode], (DWORD)(place.offset >> 32),
                              (DWORD)place.offset, bytes);
  if (start == NULL)
    return shs_win32_failure();
  if (mode != SHS_MAP_PRIVATE &&
      !add((struct view){start, bytes > 0 ? bytes : shs_win32_committed_bytes(start), place,
                         SHS_NO_HANDLE})) {
    UnmapViewOfFile(start);
    return -ENOMEM;
  }
  *address = start;
  return 0;
}

/* An empty mapping is no view, but only reserved addresses. */
void shs_os_unmap(void *address, size_t bytes) {
  struct shs_os_handle file = forget(address);
  BOOL ended = bytes > 0 ? UnmapViewOfFile(address) : VirtualFree(address, 0, MEM_RELEASE);
  SHS_ASSERT(ended);
  shs_os_handle_close(&file);
}
