#include "cuda/registration.h"

#include <stdatomic.h>
#include <string.h>

#include "cuda/runtime.h"
#include "os/system.h"

/* In the order of their starts. Each run of overlapping ones is one registration. */
static struct {
  struct shs_host_range *items;
  size_t count, room;
} ranges;
static _Atomic size_t read_only_count;

static bool overlap(struct shs_host_range a, struct shs_host_range b) {
  return a.start < b.end && b.start < a.end;
}

static bool is_same(struct shs_host_range a, struct shs_host_range b) {
  return a.start == b.start && a.end == b.end && a.is_read_only == b.is_read_only;
}

static struct shs_host_range join(struct shs_host_range a, struct shs_host_range b) {
  return (struct shs_host_range){a.start < b.start ? a.start : b.start,
                                 a.end > b.end ? a.end : b.end, a.is_read_only && b.is_read_only};
}

/* Finds the next run from `*index` on that overlaps `area`, and moves the index past it. */
static bool next_run(size_t *index, struct shs_host_range area, struct shs_host_range *run) {
  while (*index < ranges.count && ranges.items[*index].start < area.end) {
    *run = ranges.items[(*index)++];
    while (*index < ranges.count && overlap(*run, ranges.items[*index]))
      *run = join(*run, ranges.items[(*index)++]);
    if (overlap(*run, area))
      return true;
  }
  return false;
}

static shs_cudart_error checked(shs_cudart_error error) {
  (void)shs_cuda_failed(error);
  return error;
}

static shs_cudart_error register_run(struct shs_host_range run) {
  unsigned flags = SHS_CUDART_PIN_PORTABLE | (run.is_read_only ? SHS_CUDART_PIN_READ_ONLY : 0);
  return checked(shs_cudart.cudaHostRegister(run.start, (size_t)(run.end - run.start), flags));
}

/* Where the driver refuses one, its memory still works, though copies are slower. */
static void register_runs(struct shs_host_range area) {
  struct shs_host_range run;
  for (size_t index = 0; next_run(&index, area, &run);)
    (void)register_run(run);
}

/* A run that could not be registered again earlier is no failure. */
static shs_cudart_error unregister_run(struct shs_host_range run) {
  shs_cudart_error error = checked(shs_cudart.cudaHostUnregister(run.start));
  return error == SHS_CUDART_NOT_PINNED ? SHS_CUDART_SUCCESS : error;
}

static bool make_room(void) {
  if (ranges.count < ranges.room)
    return true;
  size_t room = ranges.room * 2 + 16;
  struct shs_host_range *items = shs_os_realloc(ranges.items, room * sizeof *items);
  if (items == NULL)
    return false;
  ranges.items = items;
  ranges.room = room;
  return true;
}

static void insert(struct shs_host_range range) {
  size_t index = ranges.count++;
  for (; index > 0 && ranges.items[index - 1].start > range.start; index--)
    ranges.items[index] = ranges.items[index - 1];
  ranges.items[index] = range;
  read_only_count += range.is_read_only;
}

static void erase(struct shs_host_range range) {
  size_t index = 0;
  while (!is_same(ranges.items[index], range))
    index++;
  memmove(&ranges.items[index], &ranges.items[index + 1], (--ranges.count - index) * sizeof range);
  read_only_count -= range.is_read_only;
}

/* Replaces the runs within `whole` by one. Copies from them may be queued. */
static shs_cudart_error merge(struct shs_host_range whole) {
  shs_cudart_error error = SHS_CUDART_SUCCESS;
  struct shs_host_range run;
  (void)shs_cuda_wait_all();
  for (size_t index = 0; error == SHS_CUDART_SUCCESS && next_run(&index, whole, &run);)
    error = unregister_run(run);
  if (error == SHS_CUDART_SUCCESS)
    error = register_run(whole);
  if (error != SHS_CUDART_SUCCESS)
    register_runs(whole);
  return error;
}

shs_cudart_error shs_cuda_register(struct shs_host_range range) {
  SHS_ASSERT(shs_cuda_has_lock());
  if (!make_room())
    return SHS_CUDART_OUT_OF_MEMORY;
  struct shs_host_range whole = range, run = {0};
  size_t runs = 0;
  for (size_t index = 0; next_run(&index, range, &run); runs++)
    whole = join(whole, run);
  shs_cudart_error error = SHS_CUDART_SUCCESS;
  size_t first = 0;
  if (runs == 0)
    error = register_run(range);
  else if (runs > 1 || (next_run(&first, range, &run) && !is_same(run, whole)))
    error = merge(whole);
  if (error == SHS_CUDART_SUCCESS)
    insert(range);
  return error;
}

bool shs_cuda_unregister(struct shs_host_range range, bool is_staying) {
  SHS_ASSERT(shs_cuda_has_lock());
  struct shs_host_range whole = range, rest;
  size_t before = 0, after = 0;
  (void)next_run(&before, range, &whole);
  erase(range);
  bool has_rest = next_run(&after, whole, &rest);
  if (has_rest && is_same(rest, whole))
    return true;
  if (has_rest)
    (void)shs_cuda_wait_all();
  bool is_done = unregister_run(whole) == SHS_CUDART_SUCCESS;
  if (is_done)
    register_runs(whole);
  else if (is_staying)
    insert(range);
  return is_done;
}

static bool is_byte_registered_outside(char *byte, bool is_read_only) {
  struct shs_host_range range = {byte, byte + 1, is_read_only}, run;
  size_t index = 0;
  if (next_run(&index, range, &run))
    return false;
  shs_cudart_error error = register_run(range);
  if (error == SHS_CUDART_SUCCESS)
    (void)unregister_run(range);
  return error == SHS_CUDART_ALREADY_PINNED;
}

bool shs_cuda_is_registered_outside(struct shs_host_range range) {
  SHS_ASSERT(shs_cuda_has_lock());
  return is_byte_registered_outside(range.start, range.is_read_only) &&
         is_byte_registered_outside(range.end - 1, range.is_read_only);
}

bool shs_cuda_is_registered_read_only(struct shs_host_range range) {
  if (read_only_count == 0)
    return false;
  struct shs_host_range run;
  bool is_read_only = false;
  shs_cuda_lock();
  for (size_t index = 0; !is_read_only && next_run(&index, range, &run);)
    is_read_only = run.is_read_only;
  shs_cuda_unlock();
  return is_read_only;
}
