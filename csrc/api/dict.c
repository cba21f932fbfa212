/* Dictionaries of bytes, for shstore.h. */
#include "ipc/dict.h"

#include "api/object.h"

int shstore_dict_new(uint64_t bytes, const shstore_options *options, shstore_dict **dict) {
  if (SHS_REQUIRE(dict) < 0)
    return -EINVAL;
  shstore_storage *object;
  struct shs_placement placement;
  int status = shs_api_begin(&object);
  if (status == 0)
    status = shs_api_placement(options, &placement);
  if (status == 0)
    status = shs_dict_create(&placement, bytes != 0 ? (int64_t)bytes : SHS_DICT_DEFAULT_BYTES,
                             &object->value);
  status = shs_api_end(status, &object);
  *dict = (shstore_dict *)object;
  return status;
}

int shstore_dict_open(const char *handle_or_name, double timeout, shstore_dict **dict) {
  if (SHS_REQUIRE(dict) < 0)
    return -EINVAL;
  shstore_storage *object;
  int status = shs_api_open(handle_or_name, timeout, SHS_DICT, &object);
  *dict = (shstore_dict *)object;
  return status;
}

int shstore_dict_share(shstore_dict *dict, const shstore_options *options, char *handle,
                       size_t size) {
  if (SHS_REQUIRE(dict) < 0)
    return -EINVAL;
  return shstore_storage_share(&dict->object, options, handle, size);
}

shstore_dict *shstore_dict_retain(shstore_dict *dict) {
  return (shstore_dict *)shstore_storage_retain(&dict->object);
}

void shstore_dict_release(shstore_dict *dict) {
  shstore_storage_release((shstore_storage *)dict);
}

const shstore_object *shstore_dict_object(const shstore_dict *dict) {
  return (const shstore_object *)dict;
}

static int to_string(const char *what, const void *bytes, size_t length, size_t longest,
                     struct shs_datum *datum) {
  *datum = (struct shs_datum){SHS_DATUM_STRING, length > 0 ? bytes : "", length};
  if (datum->bytes == NULL)
    return shs_fail(EINVAL, "%s is NULL", what);
  if (length > longest)
    return shs_fail(EINVAL, "%s has %zu bytes, and the limit is %zu", what, length, longest);
  return 0;
}

static int to_key(const shstore_dict *dict, const void *key, size_t length,
                  struct shs_datum *datum) {
  return SHS_REQUIRE(dict) < 0 ? -EINVAL : to_string("key", key, length, SHS_DICT_MAX_KEY, datum);
}

static int to_expiry(double ttl, int64_t *expires) {
  if (!(ttl > 0 || ttl < 0))
    return shs_fail(EINVAL, "ttl must be a positive number of seconds, or SHSTORE_FOREVER");
  *expires = ttl < 0 ? SHS_FOREVER : shs_os_deadline(ttl);
  return 0;
}

static int to_copy(void *buffer, size_t size, size_t *length, struct shs_datum_copy *copy) {
  /* With no room nothing is written, but memcpy still wants a pointer. */
  *copy = (struct shs_datum_copy){.bytes = size > 0 ? buffer : length, .room = size};
  return SHS_REQUIRE(length) < 0 || (size > 0 && SHS_REQUIRE(buffer) < 0) ? -EINVAL : 0;
}

static int report_copy(int status, const struct shs_datum_copy *copy, size_t *length) {
  if (status == 0 || status == -ERANGE)
    *length = copy->length;
  if (status == -ERANGE)
    return shs_fail(ERANGE, "the buffer has %zu bytes, and needs %zu", copy->room, copy->length);
  return status;
}

int shstore_dict_get(shstore_dict *dict, const void *key, size_t key_length, void *buffer,
                     size_t size, size_t *length) {
  struct shs_datum sought;
  struct shs_datum_copy value;
  if (to_key(dict, key, key_length, &sought) < 0 || to_copy(buffer, size, length, &value) < 0)
    return -EINVAL;
  value.only_string = true;
  int status;
  do
    status = shs_dict_get(&dict->object.value, &sought, &value);
  while (status == -EINTR);
  if (status == -ENOENT)
    return shs_fail(ENOENT, "the dictionary does not have that key");
  if (status == 0 && value.kind != SHS_DATUM_STRING)
    return shs_fail(ENOMSG, "the key's value is not a string");
  return report_copy(status, &value, length);
}

static int apply(shstore_dict *dict, const struct shs_dict_write *write) {
  int status;
  do
    status = shs_dict_set(&dict->object.value, write);
  while (status == -EINTR);
  return status == -EEXIST ? shs_fail(EEXIST, SHS_DICT_KEY_EXISTS) : status;
}

static int store(shstore_dict *dict, const void *key, size_t key_length, const void *value,
                 size_t length, double ttl, bool only_if_absent) {
  struct shs_dict_write write = {.only_if_absent = only_if_absent};
  if (to_key(dict, key, key_length, &write.key) < 0 || to_expiry(ttl, &write.expires) < 0 ||
      to_string("value", value, length, SHS_DICT_MAX_VALUE, &write.value) < 0)
    return -EINVAL;
  return apply(dict, &write);
}

int shstore_dict_set(shstore_dict *dict, const void *key, size_t key_length, const void *value,
                     size_t length, double ttl) {
  return store(dict, key, key_length, value, length, ttl, false);
}

int shstore_dict_add(shstore_dict *dict, const void *key, size_t key_length, const void *value,
                     size_t length, double ttl) {
  return store(dict, key, key_length, value, length, ttl, true);
}

int shstore_dict_delete(shstore_dict *dict, const void *key, size_t key_length) {
  struct shs_dict_write write = {.value.kind = SHS_DATUM_NIL};
  return to_key(dict, key, key_length, &write.key) < 0 ? -EINVAL : apply(dict, &write);
}

int shstore_dict_incr(shstore_dict *dict, const void *key, size_t key_length, double n, double ttl,
                      double *sum) {
  struct shs_datum sought;
  int64_t expires;
  if (to_key(dict, key, key_length, &sought) < 0 || to_expiry(ttl, &expires) < 0)
    return -EINVAL;
  int status;
  do
    status = shs_dict_incr(&dict->object.value, &sought, &n, expires);
  while (status == -EINTR);
  if (status == 0 && sum != NULL)
    *sum = n;
  return status;
}

int shstore_dict_next(shstore_dict *dict, const void *key, size_t key_length, void *buffer,
                      size_t size, size_t *length) {
  struct shs_datum after;
  struct shs_datum_copy next;
  if (to_key(dict, key, key != NULL ? key_length : 0, &after) < 0 ||
      to_copy(buffer, size, length, &next) < 0)
    return -EINVAL;
  next.only_string = true;
  int status;
  do
    status = shs_dict_next(&dict->object.value, key != NULL ? &after : NULL, &next, NULL);
  while (status == -EINTR);
  if (status == -ENOENT)
    return shs_fail(ENOENT, "the dictionary has no further key");
  return report_copy(status, &next, length);
}

int shstore_dict_count(shstore_dict *dict, int64_t *count) {
  if (SHS_REQUIRE(dict) < 0 || SHS_REQUIRE(count) < 0)
    return -EINVAL;
  int status;
  do
    status = shs_dict_count(&dict->object.value, count);
  while (status == -EINTR);
  return status;
}

int shstore_dict_clear(shstore_dict *dict) {
  if (SHS_REQUIRE(dict) < 0)
    return -EINVAL;
  int status;
  do
    status = shs_dict_clear(&dict->object.value);
  while (status == -EINTR);
  return status;
}
