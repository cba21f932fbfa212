#include "core/map/pages.h"

#include <errno.h>

#include "os/memory.h"
#include "os/system.h"

/* The words of a mapping's state. The rest of the file's identity is in its key. */
enum { START, BIRTH, SERIAL };

/* In a key, this length stands for the longest mapping that starts at the file's first page, which
 * is likely to cover other ranges too. Other mappings have their real length in their key. */
#define LONGEST UINT64_MAX

/* Of a larger file, only the range that is asked for is mapped. */
#define LARGEST_WHOLE (UINT64_C(16) << 30)

static void destroy_pages(struct shs_memory *pages) {
  shs_os_unmap(pages->base, pages->bytes);
  shs_usage.mappings--;
}

static const struct shs_kind pages_kind = {.method = SHS_PRIVATE, .destroy = destroy_pages};

static uint64_t start_of(const struct shs_extent *extent) {
  return extent->offset & ~(uint64_t)(shs_os_map_alignment() - 1);
}

static uint64_t length_of(const struct shs_extent *extent) {
  return extent->offset - start_of(extent) + extent->bytes;
}

static struct shs_memory_key key_of(const struct shs_extent *extent, uint64_t start,
                                    uint64_t length) {
  return (struct shs_memory_key){{extent->file.device, extent->file.inode, start, length}};
}

static bool covers(const struct shs_memory *pages, const struct shs_extent *extent) {
  const uint64_t *state = pages->state.words;
  struct shs_file_id file = {extent->file.device, extent->file.inode, state[BIRTH], state[SERIAL]};
  return shs_file_is_same(&file, &extent->file) &&
         extent->offset + extent->bytes <= state[START] + pages->bytes;
}

static struct shs_memory *find_under(struct shs_memory_key key, const struct shs_extent *extent) {
  struct shs_memory *pages = shs_memory_look_up(&pages_kind, &key);
  if (pages == NULL || covers(pages, extent))
    return pages;
  shs_memory_release(pages);
  return NULL;
}

static struct shs_memory *find_in_any_mode(const struct shs_extent *extent) {
  if (extent->mode == SHS_MAP_PRIVATE)
    return NULL;
  struct shs_memory *pages =
      find_under(key_of(extent, start_of(extent), length_of(extent)), extent);
  return pages != NULL ? pages : find_under(key_of(extent, 0, LONGEST), extent);
}

static bool allows(const struct shs_memory *pages, const struct shs_extent *extent) {
  return extent->mode == SHS_MAP_READ || !shs_memory_has(pages, SHS_MEMORY_READONLY);
}

struct shs_memory *shs_pages_find(const struct shs_extent *extent) {
  struct shs_memory *pages = find_in_any_mode(extent);
  if (pages == NULL || allows(pages, extent))
    return pages;
  shs_memory_release(pages);
  return NULL;
}

/* Takes the reference to `fresh`, and returns one to it or to the same mapping by
 * another thread. */
static struct shs_memory *remember(struct shs_memory *fresh, const struct shs_extent *extent) {
  uint64_t start = fresh->state.words[START];
  struct shs_memory_key key = key_of(extent, start, start > 0 ? fresh->bytes : LONGEST);
  shs_process_lock();
  struct shs_memory *older = shs_memory_find(&pages_kind, &key);
  bool is_needed = older == NULL || older->bytes < fresh->bytes || !allows(older, extent);
  if (is_needed && older != NULL) {
    struct shs_memory_key exact = key_of(extent, start, older->bytes);
    shs_memory_remember(older, &exact);
  }
  if (is_needed)
    shs_memory_remember(fresh, &key);
  shs_process_unlock();
  shs_memory_release(is_needed ? older : fresh);
  return is_needed ? fresh : older;
}

/* Mapping all of a file costs only address space, and then serves every range of it. A file that
 * grows is mapped whole only once, or each append would take yet more address space. */
static struct shs_extent widen(const struct shs_extent *extent, uint64_t file_bytes) {
  uint64_t end = extent->offset + extent->bytes;
  struct shs_extent whole = *extent;
  whole.offset = 0;
  whole.bytes = end > file_bytes ? end : file_bytes;
  if (whole.bytes == extent->bytes || whole.bytes > LARGEST_WHOLE ||
      extent->mode == SHS_MAP_PRIVATE || shs_os_limits_addresses())
    return *extent;
  struct shs_memory_key key = key_of(extent, 0, LONGEST);
  struct shs_memory *outgrown = shs_memory_look_up(&pages_kind, &key);
  shs_memory_release(outgrown);
  return outgrown != NULL ? *extent : whole;
}

static int map_afresh(const struct shs_extent *extent, struct shs_os_handle file,
                      struct shs_memory **pages) {
  void *address = NULL;
  int status = shs_os_map(file, start_of(extent), length_of(extent), extent->mode, &address);
  if (status < 0)
    return status;
  struct shs_memory *fresh = shs_memory_new(&pages_kind, address, length_of(extent));
  if (fresh == NULL) {
    shs_os_unmap(address, length_of(extent));
    return -ENOMEM;
  }
  shs_usage.mappings++;
  fresh->flags = extent->mode == SHS_MAP_READ ? SHS_MEMORY_READONLY : 0;
  fresh->state.words[START] = start_of(extent);
  fresh->state.words[BIRTH] = extent->file.birth;
  fresh->state.words[SERIAL] = extent->file.serial;
  *pages = extent->mode == SHS_MAP_PRIVATE ? fresh : remember(fresh, extent);
  return 0;
}

/* Success keeps the reference to `pages`, and failure releases it. */
static int make_writable(struct shs_memory *pages, struct shs_os_handle file) {
  int status = shs_os_map_over(file, pages->state.words[START], pages->bytes, pages->base);
  if (status < 0)
    shs_memory_release(pages);
  else
    atomic_fetch_and(&pages->flags, ~(uint32_t)SHS_MEMORY_READONLY);
  return status;
}

int shs_pages_get(const struct shs_extent *extent, struct shs_os_handle file, uint64_t file_bytes,
                  struct shs_memory **pages) {
  *pages = find_in_any_mode(extent);
  if (*pages != NULL) {
    int status = allows(*pages, extent) ? 0 : make_writable(*pages, file);
    if (status != -EOPNOTSUPP)
      return status;
  }
  struct shs_extent wide = widen(extent, file_bytes);
  return map_afresh(&wide, file, pages);
}

char *shs_pages_address(const struct shs_memory *pages, uint64_t offset) {
  return pages->base + (offset - pages->state.words[START]);
}
