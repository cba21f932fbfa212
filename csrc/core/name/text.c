/* Names as text: which are valid, and how references carry them. */
#include "core/base/error.h"
#include "core/name/kind.h"
#include "core/sharing/handle.h"

int shs_name_check(const char **name) {
  const char *bare = *name + (**name == '/');
  size_t length = strlen(bare);
  if (length > SHS_MAX_NAME)
    return shs_fail(ENAMETOOLONG, "the name '%.40s...' is too long: %zu bytes, and the limit is %d",
                    bare, length, SHS_MAX_NAME);
  if (strchr(bare, '/') != NULL)
    return shs_fail(EINVAL, "the name '%s' has a slash, which only its first character may be",
                    *name);
  if (length == 0 || strcmp(bare, ".") == 0 || strcmp(bare, "..") == 0)
    return shs_fail(EINVAL, "a name cannot be empty, '.' or '..'");
  /* Opening trims pasted text, and takes this prefix for a handle. */
  if (shs_is_space(bare[0]) || shs_is_space(bare[length - 1]))
    return shs_fail(EINVAL, "the name '%s' starts or ends with white space", bare);
  if (strncmp(bare, SHS_HANDLE_PREFIX, sizeof SHS_HANDLE_PREFIX - 1) == 0)
    return shs_fail(EINVAL, "the name '%s' starts as a handle does", bare);
  *name = bare;
  return 0;
}

void shs_name_put_text(struct shs_writer *reference, const char *text) {
  size_t length = strlen(text);
  shs_put_varint(reference, length);
  shs_put(reference, text, length);
}

void shs_name_get_text(struct shs_reader *reference, char *text, size_t room) {
  uint64_t length = shs_get_varint_up_to(reference, room - 1);
  shs_get(reference, text, length);
  text[length] = '\0';
  reference->failed |= strlen(text) != length;
}
