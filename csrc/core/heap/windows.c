/* Mappings of a heap's data. Every block that starts in one granule of the file is reached through
 * that granule's window, which is made longer when a block needs it. Unused windows stay mapped,
 * since a recycled block is fast only while its page table entries last. */
#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/memory.h"
#include "os/system.h"

/* So that a small block across the granule's end needs no longer window. */
#define OVERHANG (UINT64_C(1) << 20)
/* Long windows overlap. Unused ones go when all together pass twice the file's size by this. */
#define SPARE_ADDRESSES (UINT64_C(1) << 30)

void shs_heap_unmap_window(struct heap *heap, struct window *window) {
  shs_os_unmap(window->base, window->length);
  heap->mapped_bytes -= window->length;
  shs_usage.mappings--;
  shs_os_free(window);
}

static void retire_window(struct heap *heap, size_t granule) {
  struct window *window = heap->windows[granule];
  heap->windows[granule] = NULL;
  if (window != NULL && window->users == 0)
    shs_heap_unmap_window(heap, window);
  else if (window != NULL)
    window->replaced = true;
}

void shs_heap_unmap_idle_windows(struct heap *heap) {
  for (size_t granule = 0; granule < heap->window_count; granule++)
    if (heap->windows[granule] != NULL && heap->windows[granule]->users == 0)
      retire_window(heap, granule);
}

static bool list_granule(struct heap *heap, size_t granule) {
  if (granule < heap->window_count)
    return true;
  size_t count = granule * 2 + 8;
  struct window **windows = shs_os_realloc(heap->windows, count * sizeof(struct window *));
  if (windows == NULL)
    return false;
  while (heap->window_count < count)
    windows[heap->window_count++] = NULL;
  heap->windows = windows;
  return true;
}

static int map_range(struct heap *heap, struct window *window, uint64_t needed) {
  void *base = NULL;
  window->length = round_up(needed, WINDOW_GRANULE) + OVERHANG;
  int status = shs_os_region_map(&heap->region, window->start, window->length, &base);
  if (status == -ENOMEM) {
    shs_heap_unmap_idle_windows(heap);
    window->length = round_up(needed, OVERHANG);
    status = shs_os_region_map(&heap->region, window->start, window->length, &base);
  }
  window->base = base;
  return status;
}

int shs_heap_map_window(struct heap *heap, size_t granule, const struct extent *extent) {
  int status = shs_heap_check_region(heap);
  if (status < 0)
    return status;
  if (heap->mapped_bytes > 2 * heap->window_count * WINDOW_GRANULE + SPARE_ADDRESSES)
    shs_heap_unmap_idle_windows(heap);
  struct window *window = list_granule(heap, granule) ? shs_os_alloc(sizeof *window) : NULL;
  status = -ENOMEM;
  if (window != NULL) {
    retire_window(heap, granule);
    *window = (struct window){.start = granule * WINDOW_GRANULE};
    status = map_range(heap, window, extent->offset + extent->size - window->start);
  }
  if (status < 0) {
    shs_os_free(window);
    return shs_fail_system(status, "out of memory: cannot map %llu bytes of the heap",
                           (unsigned long long)extent->size);
  }
  heap->windows[granule] = window;
  heap->mapped_bytes += window->length;
  shs_usage.mappings++;
  return 0;
}
