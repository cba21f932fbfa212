#include "core/storage/copy.h"

#include <inttypes.h>

#include "core/base/error.h"
#include "core/map/backing.h"
#include "core/memory/kinds.h"
#include "core/types/scalar.h"
#include "os/system.h"

/* Small enough for any thread's stack, and to stay in the first-level cache. */
#define CHUNK_BYTES 4096
#define CHUNK_WORDS (CHUNK_BYTES / sizeof(uint64_t))
/* For a shorter run, the fence after streaming stores costs more than they save. */
#define LEAST_STREAMED_BYTES ((size_t)16 << 10)

const struct shs_placement shs_scratch = {.method = SHS_PRIVATE, .device = SHS_HOST};

static bool ranges_meet(uint64_t a, size_t a_bytes, uint64_t b, size_t b_bytes) {
  return a < b + b_bytes && b < a + a_bytes;
}

/* Two mappings of one file can show the same bytes at different addresses. */
static bool overlap_in_file(const struct shs_storage *a, const struct shs_storage *b) {
  if (a->memory == b->memory)
    return false;
  const struct shs_backing *a_backing = shs_backing_of(a->memory);
  const struct shs_backing *b_backing = a_backing != NULL ? shs_backing_of(b->memory) : NULL;
  return b_backing != NULL && a_backing->extent.file.device == b_backing->extent.file.device &&
         a_backing->extent.file.inode == b_backing->extent.file.inode &&
         ranges_meet(a_backing->extent.offset + a->offset, shs_storage_bytes(a),
                     b_backing->extent.offset + b->offset, shs_storage_bytes(b));
}

static bool overlap(const struct shs_storage *a, const struct shs_storage *b) {
  return ranges_meet((uintptr_t)shs_storage_data(a), shs_storage_bytes(a),
                     (uintptr_t)shs_storage_data(b), shs_storage_bytes(b)) ||
         overlap_in_file(a, b);
}

/* `to` is about to be written whole, from host memory. */
static void cancel_zeroing(struct shs_storage *to, const struct shs_storage *from) {
  if (to->memory != from->memory)
    shs_zeroing_cancel(to->memory);
}

int shs_storage_fill(struct shs_storage *storage, const void *element) {
  int status = shs_storage_check_writable(storage);
  if (status < 0 || storage->count == 0)
    return status;
  shs_zeroing_cancel(storage->memory);
  char *data = shs_storage_data(storage);
  size_t size = shs_storage_element_size(storage), count = (size_t)storage->count;
  if (shs_storage_on_device(storage))
    return storage->memory->kind->device->fill(storage->memory, data, element, size, count);
  shs_fill(data, element, size, count);
  return 0;
}

int shs_storage_fill_number(struct shs_storage *storage, double value) {
  uint64_t element;
  struct shs_scalar scalar = {SHS_FLOAT64, {.float64 = value}};
  if (!shs_scalar_store(scalar, &element, storage->layout.type))
    return shs_fail(ERANGE, "value is out of range for %s: got %.16g",
                    shs_types[storage->layout.type].name, value);
  return shs_storage_fill(storage, &element);
}

/* Copies the first `bytes` of `from`, wherever the two are. */
static int copy_bytes(struct shs_storage *to, const struct shs_storage *from, size_t bytes) {
  if (!shs_storage_on_device(from))
    return shs_storage_set_bytes(to, 0, shs_storage_data(from), bytes);
  if (!shs_storage_on_device(to))
    return shs_storage_get_bytes(from, 0, shs_storage_data(to), bytes);
  if (bytes == 0)
    return 0;
  return to->memory->kind->device->copy(to->memory, shs_storage_data(to), from->memory,
                                        shs_storage_data(from), bytes);
}

/* Source and destination are the same bytes with elements of the same size. So each chunk can go
 * through a small buffer without overwriting any that is still to be read. */
static void convert_in_place(struct shs_storage *to, enum shs_type from_type,
                             const struct shs_scaling *scaling) {
  uint64_t chunk[CHUNK_WORDS];
  char *data = shs_storage_data(to);
  for (size_t left = shs_storage_bytes(to); left > 0;) {
    size_t bytes = left < CHUNK_BYTES ? left : CHUNK_BYTES;
    memcpy(chunk, data, bytes);
    shs_convert(data, to->layout.type, chunk, from_type, bytes / shs_storage_element_size(to),
                scaling);
    data += bytes;
    left -= bytes;
  }
}

/* Whether all of `to`, written in runs of `run_bytes`, is better kept out of the cache. */
static bool goes_past_cache(const struct shs_storage *to, size_t run_bytes) {
  return run_bytes >= LEAST_STREAMED_BYTES &&
         (shs_storage_bytes(to) >= SHS_BEYOND_CACHE || to->is_streamed);
}

static void convert_apart(struct shs_storage *to, const struct shs_storage *from,
                          const struct shs_scaling *scaling) {
  (goes_past_cache(to, shs_storage_bytes(to)) ? shs_convert_past_cache : shs_convert)(
      shs_storage_data(to), to->layout.type, shs_storage_data(from), from->layout.type,
      (size_t)to->count, scaling);
}

/* Converts host elements into scratch memory, for a destination that cannot take them directly. */
static int convert_via_scratch(struct shs_storage *to, const struct shs_storage *from,
                               const struct shs_scaling *scaling) {
  struct shs_storage converted;
  int status = shs_storage_create(&shs_scratch, &to->layout, &converted);
  if (status < 0)
    return status;
  convert_apart(&converted, from, scaling);
  status = copy_bytes(to, &converted, shs_storage_bytes(to));
  shs_storage_release(&converted);
  return status;
}

static int convert_from_host(struct shs_storage *to, const struct shs_storage *from,
                             const struct shs_scaling *scaling) {
  if (shs_storage_on_device(to))
    return convert_via_scratch(to, from, scaling);
  if (!overlap(to, from))
    convert_apart(to, from, scaling);
  else if (shs_storage_data(to) == shs_storage_data(from) &&
           shs_storage_element_size(to) == shs_storage_element_size(from))
    convert_in_place(to, from->layout.type, scaling);
  else
    return convert_via_scratch(to, from, scaling);
  return 0;
}

static int download(const struct shs_storage *storage, struct shs_storage *host) {
  int status = shs_storage_create(&shs_scratch, &storage->layout, host);
  if (status < 0)
    return status;
  status = copy_bytes(host, storage, shs_storage_bytes(storage));
  if (status < 0)
    shs_storage_release(host);
  return status;
}

static int convert_from_device(struct shs_storage *to, const struct shs_storage *from) {
  struct shs_storage host;
  int status = download(from, &host);
  if (status < 0)
    return status;
  status = convert_from_host(to, &host, NULL);
  shs_storage_release(&host);
  return status;
}

/* memmove uses streaming stores for a large copy, but cannot know that a small copy is one piece of
 * a large write. */
static bool is_plain_move(const struct shs_storage *to, const struct shs_storage *from) {
  bool streams = to->is_streamed && to->memory != from->memory && !shs_storage_on_device(from);
  return to->layout.type == from->layout.type && !streams && !overlap_in_file(to, from);
}

int shs_storage_copy(struct shs_storage *to, const struct shs_storage *from,
                     const struct shs_scaling *scaling) {
  int status = shs_storage_check_writable(to);
  if (status < 0)
    return status;
  if (to->count != from->count)
    return shs_fail(EINVAL,
                    "sizes differ: src has %" PRId64 " elements, and the destination %" PRId64,
                    from->count, to->count);
  if (scaling != NULL && (shs_storage_on_device(to) || shs_storage_on_device(from)))
    return shs_fail(EOPNOTSUPP, "copy takes no scale or bias with a device storage");
  if (!shs_storage_on_device(from))
    cancel_zeroing(to, from);
  if (scaling == NULL && is_plain_move(to, from))
    return copy_bytes(to, from, shs_storage_bytes(to));
  if (shs_storage_on_device(from))
    return convert_from_device(to, from);
  return convert_from_host(to, from, scaling);
}

static void gather_apart(struct shs_storage *to, const struct shs_storage *from,
                         const int64_t *rows, const struct shs_scaling *scaling) {
  size_t length = (size_t)shs_storage_row_length(from), row_count = (size_t)to->layout.shape[0];
  size_t to_stride = length * shs_storage_element_size(to);
  size_t from_stride = length * shs_storage_element_size(from);
  char *target = shs_storage_data(to), *source = shs_storage_data(from);
  if (!goes_past_cache(to, to_stride)) {
    shs_gather(target, to->layout.type, source, from->layout.type, length, rows, row_count,
               scaling);
    return;
  }
  for (size_t k = 0; k < row_count; k++)
    shs_convert_past_cache(target + k * to_stride, to->layout.type,
                           source + (size_t)rows[k] * from_stride, from->layout.type, length,
                           scaling);
}

static int gather_rows(struct shs_storage *to, const struct shs_storage *from, const int64_t *rows,
                       const struct shs_scaling *scaling) {
  cancel_zeroing(to, from);
  if (!overlap(to, from)) {
    gather_apart(to, from, rows, scaling);
    return 0;
  }
  struct shs_storage gathered;
  int status = shs_storage_create(&shs_scratch, &to->layout, &gathered);
  if (status < 0)
    return status;
  gather_apart(&gathered, from, rows, scaling);
  status = copy_bytes(to, &gathered, shs_storage_bytes(to));
  shs_storage_release(&gathered);
  return status;
}

static int check_gather(const struct shs_storage *to, const struct shs_storage *from,
                        const struct shs_storage *rows) {
  if (shs_storage_on_device(to) || shs_storage_on_device(from) || shs_storage_on_device(rows))
    return shs_fail(EOPNOTSUPP, "gather does not work with a device storage");
  if (shs_types[rows->layout.type].is_float)
    return shs_fail(EINVAL, "rows must have an integer type, got %s",
                    shs_types[rows->layout.type].name);
  if (rows->count != to->layout.shape[0])
    return shs_fail(EINVAL,
                    "rows has %" PRId64 " entries, but the destination has %" PRId64 " rows",
                    rows->count, to->layout.shape[0]);
  if (shs_storage_row_length(to) != shs_storage_row_length(from))
    return shs_fail(EINVAL,
                    "row sizes differ: src has %" PRId64
                    " elements a row, and the destination %" PRId64,
                    shs_storage_row_length(from), shs_storage_row_length(to));
  return shs_storage_check_writable(to);
}

/* The numbers are checked in a copy, which neither the gather nor another process can change. */
static int read_rows(const struct shs_storage *rows, int origin, int64_t limit, int64_t *numbers) {
  shs_convert(numbers, SHS_INT64, shs_storage_data(rows), rows->layout.type, (size_t)rows->count,
              NULL);
  for (int64_t k = 0; k < rows->count; k++) {
    if (numbers[k] < origin || numbers[k] - origin >= limit)
      return shs_fail(ERANGE,
                      "rows[%" PRId64 "] is out of range: it is %" PRId64 ", and src has %" PRId64
                      " rows",
                      k + origin, numbers[k], limit);
    numbers[k] -= origin;
  }
  return 0;
}

int shs_storage_gather(struct shs_storage *to, const struct shs_storage *from,
                       const struct shs_storage *rows, int origin,
                       const struct shs_scaling *scaling) {
  int status = check_gather(to, from, rows);
  if (status < 0)
    return status;
  int64_t few[CHUNK_WORDS];
  size_t length = (size_t)rows->count;
  int64_t *numbers = length <= CHUNK_WORDS ? few : shs_os_alloc(length * sizeof *numbers);
  if (numbers == NULL)
    return shs_fail(ENOMEM, "out of memory: there is no room for %zu row numbers", length);
  status = read_rows(rows, origin, from->layout.shape[0], numbers);
  if (status == 0)
    status = gather_rows(to, from, numbers, scaling);
  if (numbers != few)
    shs_os_free(numbers);
  return status;
}

struct shs_placement shs_placement_like(const struct shs_memory *memory) {
  return (struct shs_placement){.method = memory->kind->method, .device = memory->device};
}

static int clone_host(const struct shs_storage *storage, const struct shs_placement *placement,
                      struct shs_storage *clone) {
  struct shs_placement filled = *placement;
  filled.zero = false;
  filled.contents = shs_storage_data(storage);
  return shs_storage_create(&filled, &storage->layout, clone);
}

/* A name must not appear before its contents are complete, so they are downloaded first. */
static int clone_device_to_name(const struct shs_storage *storage,
                                const struct shs_placement *placement, struct shs_storage *clone) {
  struct shs_storage host;
  int status = download(storage, &host);
  if (status < 0)
    return status;
  status = clone_host(&host, placement, clone);
  shs_storage_release(&host);
  return status;
}

/* Makes `layout` with the prefix of `storage` that fits, and leaves the rest to `placement`. */
static int create_from(const struct shs_storage *storage, const struct shs_placement *placement,
                       const struct shs_layout *layout, struct shs_storage *made) {
  int status = shs_storage_create(placement, layout, made);
  if (status < 0)
    return status;
  status =
      copy_bytes(made, storage, shs_storage_bytes(made->count < storage->count ? made : storage));
  if (status < 0)
    shs_storage_release(made);
  return status;
}

int shs_storage_clone(const struct shs_storage *storage, const struct shs_placement *placement,
                      struct shs_storage *clone) {
  if (!shs_storage_on_device(storage))
    return clone_host(storage, placement, clone);
  if (placement->method == SHS_NAME)
    return clone_device_to_name(storage, placement, clone);
  struct shs_placement unzeroed = *placement;
  unzeroed.zero = false;
  return create_from(storage, &unzeroed, &storage->layout, clone);
}

static const char *why_fixed(const struct shs_storage *storage) {
  const struct shs_memory *memory = storage->memory;
  if (memory->kind->method == SHS_WRAPPED)
    return "wrapped memory";
  if (memory->kind->method == SHS_FILE || shs_memory_has(memory, SHS_MEMORY_MAPPING))
    return "a mapping";
  if (storage->is_view)
    return "a view";
  if (storage->readonly)
    return "a read-only storage";
  if (shs_memory_is_published(memory))
    return "a storage that was sent by reference or has a handle";
  return NULL;
}

int shs_storage_resize(struct shs_storage *storage, const struct shs_layout *layout) {
  const char *reason = why_fixed(storage);
  if (reason != NULL)
    return shs_fail(EPERM, "cannot resize %s: clone it and resize the clone", reason);
  struct shs_placement placement = shs_placement_like(storage->memory);
  placement.zero = true;
  struct shs_storage resized;
  int status = create_from(storage, &placement, layout, &resized);
  if (status < 0)
    return status;
  shs_storage_release(storage);
  *storage = resized;
  return 0;
}
