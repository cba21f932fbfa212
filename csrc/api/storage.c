/* Making storages, and their properties, views and elements, for shstore.h. */
#include <inttypes.h>

#include "api/object.h"
#include "core/map.h"
#include "core/storage/copy.h"
#include "core/types/scalar.h"

static int check_type(shstore_type type) {
  return shstore_type_size(type) == 0 ? shs_fail(EINVAL, "type %d is no type", (int)type) : 0;
}

static int make_layout(shstore_type type, int dims, const int64_t *shape,
                       struct shs_layout *layout) {
  if (check_type(type) < 0 || SHS_REQUIRE(shape) < 0)
    return -EINVAL;
  if (dims < 1 || dims > SHS_MAX_DIMS)
    return shs_fail(EINVAL, "dims must be 1 to %d, got %d", SHS_MAX_DIMS, dims);
  *layout = (struct shs_layout){.content = SHS_ARRAY, .type = (uint8_t)type, .dims = (uint8_t)dims};
  memcpy(layout->shape, shape, (size_t)dims * sizeof *shape);
  return 0;
}

int shstore_storage_new(shstore_type type, int dims, const int64_t *shape,
                        const shstore_options *options, shstore_storage **storage) {
  struct shs_layout layout;
  struct shs_placement placement;
  int status = shs_api_begin(storage);
  if (status == 0)
    status = make_layout(type, dims, shape, &layout);
  if (status == 0)
    status = shs_api_placement(options, &placement);
  if (status == 0)
    status = shs_storage_create(&placement, &layout, &(*storage)->value);
  return shs_api_end(status, storage);
}

int shstore_storage_wrap(shstore_type type, int dims, const int64_t *shape, void *data,
                         void (*release)(void *context), void *context, shstore_storage **storage) {
  struct shs_layout layout;
  int status = shs_api_begin(storage);
  if (status == 0)
    status = make_layout(type, dims, shape, &layout);
  if (status == 0)
    status = shs_storage_wrap(data, &layout, release, context, &(*storage)->value);
  return shs_api_end(status, storage);
}

_Static_assert((int)SHSTORE_MAP_READ == SHS_MAP_READ && (int)SHSTORE_MAP_SHARED == SHS_MAP_SHARED,
               "the public modes are the internal ones");

static int map(struct shs_map_request *request, shstore_type type, shstore_map_mode mode,
               struct shs_storage *storage) {
  if (check_type(type) < 0)
    return -EINVAL;
  if ((unsigned)mode > SHSTORE_MAP_SHARED)
    return shs_fail(EINVAL, "mode %d is no mode", (int)mode);
  if (request->count == SHSTORE_MAP_REST)
    request->count = SHS_MAP_REST;
  request->type = (enum shs_type)type;
  request->mode = (enum shs_map_mode)mode;
  int status = shs_map_check(request);
  return status < 0 ? status : shs_map(request, storage);
}

int shstore_storage_map(shstore_type type, const char *path, shstore_map_mode mode, uint64_t offset,
                        int64_t count, shstore_storage **storage) {
  struct shs_map_request request = {.path = path, .fd = -1, .offset = offset, .count = count};
  int status = shs_api_begin(storage);
  if (status == 0)
    status = SHS_REQUIRE(path);
  if (status == 0)
    status = map(&request, type, mode, &(*storage)->value);
  return shs_api_end(status, storage);
}

int shstore_storage_map_fd(shstore_type type, int fd, shstore_map_mode mode, uint64_t offset,
                           int64_t count, shstore_storage **storage) {
  struct shs_map_request request = {.fd = fd, .offset = offset, .count = count};
  int status = shs_api_begin(storage);
  if (status == 0)
    status = map(&request, type, mode, &(*storage)->value);
  return shs_api_end(status, storage);
}

void *shstore_storage_data(const shstore_storage *storage) {
  return shs_storage_expose(&storage->value);
}

shstore_type shstore_storage_type(const shstore_storage *storage) {
  return (shstore_type)storage->value.layout.type;
}

int shstore_storage_dims(const shstore_storage *storage) {
  return storage->value.layout.dims;
}

const int64_t *shstore_storage_shape(const shstore_storage *storage) {
  return storage->value.layout.shape;
}

int64_t shstore_storage_count(const shstore_storage *storage) {
  return storage->value.count;
}

size_t shstore_storage_nbytes(const shstore_storage *storage) {
  return shs_storage_bytes(&storage->value);
}

bool shstore_storage_is_readonly(const shstore_storage *storage) {
  return storage->value.readonly;
}

shstore_method shstore_storage_method(const shstore_storage *storage) {
  return (shstore_method)(storage->value.memory->kind->method + 1);
}

int shstore_storage_device(const shstore_storage *storage) {
  return storage->value.memory->device;
}

/* Starts a function that makes one storage from another. */
static int derive(const shstore_storage *storage, shstore_storage **result) {
  int status = shs_api_begin(result);
  return status < 0 ? status : SHS_REQUIRE(storage);
}

static int check_rows(const shstore_storage *storage, int64_t first, int64_t count) {
  int64_t rows = storage->value.layout.shape[0];
  if (first < 0 || count < 0 || first > rows || count > rows - first)
    return shs_fail(ERANGE, "%" PRId64 " rows from row %" PRId64 " are not within %" PRId64 " rows",
                    count, first, rows);
  return 0;
}

int shstore_storage_slice(const shstore_storage *storage, int64_t first, int64_t count,
                          shstore_storage **view) {
  int status = derive(storage, view);
  if (status == 0)
    status = check_rows(storage, first, count);
  if (status == 0)
    shs_storage_slice(&storage->value, first, count, &(*view)->value);
  return shs_api_end(status, view);
}

int shstore_storage_row(const shstore_storage *storage, int64_t row, shstore_storage **view) {
  int status = derive(storage, view);
  if (status == 0)
    status = check_rows(storage, row, 1);
  if (status == 0)
    shs_storage_row(&storage->value, row, &(*view)->value);
  return shs_api_end(status, view);
}

int shstore_storage_reshape(const shstore_storage *storage, int dims, const int64_t *shape,
                            shstore_storage **view) {
  struct shs_layout layout;
  int status = derive(storage, view);
  if (status == 0)
    status = make_layout(shstore_storage_type(storage), dims, shape, &layout);
  if (status == 0)
    status = shs_storage_reshape(&storage->value, &layout, &(*view)->value);
  return shs_api_end(status, view);
}

int shstore_storage_reinterpret(const shstore_storage *storage, shstore_type type,
                                shstore_storage **view) {
  int status = derive(storage, view);
  if (status == 0)
    status = check_type(type);
  if (status == 0)
    status = shs_storage_reinterpret(&storage->value, (enum shs_type)type, &(*view)->value);
  return shs_api_end(status, view);
}

int shstore_storage_readonly(const shstore_storage *storage, shstore_storage **view) {
  int status = derive(storage, view);
  if (status == 0) {
    shs_storage_view(&storage->value, &(*view)->value);
    (*view)->value.readonly = true;
  }
  return shs_api_end(status, view);
}

int shstore_storage_fill(shstore_storage *storage, double value) {
  if (SHS_REQUIRE(storage) < 0)
    return -EINVAL;
  return shs_storage_fill_number(&storage->value, value);
}

static int copy(shstore_storage *to, const shstore_storage *from,
                const struct shs_scaling *scaling) {
  if (SHS_REQUIRE(to) < 0 || SHS_REQUIRE(from) < 0)
    return -EINVAL;
  return shs_storage_copy(&to->value, &from->value, scaling);
}

int shstore_storage_copy(shstore_storage *to, const shstore_storage *from) {
  return copy(to, from, NULL);
}

int shstore_storage_copy_scaled(shstore_storage *to, const shstore_storage *from, double scale,
                                double bias) {
  return copy(to, from, &(struct shs_scaling){scale, bias});
}

int shstore_storage_clone(const shstore_storage *storage, const shstore_options *options,
                          shstore_storage **clone) {
  struct shs_placement placement;
  int status = derive(storage, clone);
  if (status == 0)
    status = shs_api_placement(options, &placement);
  if (status == 0)
    status = shs_storage_clone(&storage->value, &placement, &(*clone)->value);
  return shs_api_end(status, clone);
}
