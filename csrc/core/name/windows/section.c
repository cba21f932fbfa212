#include "core/name/windows/section.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/base/error.h"
#include "core/heap.h"
#include "core/memory/kinds.h"
#include "os/probe.h"
#include "os/system.h"
#include "os/windows/memory/named.h"
#include "os/windows/memory/views.h"

/* How long a name that has no holder may take to go. Others close their handles in microseconds,
 * unless they are stopped. */
#define VANISH_TIMEOUT (2 * SHS_SECOND)

/* In a segment that PyTorch made, the word that tallies our increfs. PyTorch does not use it. */
#define PYTORCH_INCREFS_WORD 2

static _Atomic uint32_t *increfs_of(const struct shs_section *section) {
  return section->id != 0 ? &section->header->increfs
                          : (_Atomic uint32_t *)section->header + PYTORCH_INCREFS_WORD;
}

static bool is_kept_by_increfs(const struct shs_section *section) {
  return *increfs_of(section) > 0 &&
         (section->id == 0 || !(section->header->flags & SHS_SEGMENT_UNLINKED));
}

static int fail_absent(const char *name) {
  return shs_fail(ENOENT, "nothing is shared under the name '%s'", name);
}

static int begin(const char *name, struct shs_section **section) {
  if (strchr(name, '\\') != NULL)
    return shs_fail(EINVAL, "the name '%s' has a backslash, which Windows does not allow", name);
  *section = shs_os_alloc_zeroed(1, sizeof **section);
  if (*section == NULL)
    return shs_fail_system(-ENOMEM, "out of memory: cannot keep track of another name");
  (void)snprintf((*section)->name, sizeof(*section)->name, "%s", name);
  return 0;
}

static int map(struct shs_section *section) {
  struct shs_win32_place place = {shs_digest(section->name, strlen(section->name)), 0};
  void *address = NULL;
  int status = shs_win32_map_view(section->handle, place, 0, SHS_MAP_SHARED, &address);
  if (status < 0)
    return shs_fail_system(status, "cannot map the name '%s'", section->name);
  section->header = address;
  section->mapped = shs_win32_committed_bytes(address);
  return 0;
}

static void destroy(struct shs_section *section) {
  if (section->header != NULL)
    shs_os_unmap(section->header, section->mapped > 0 ? section->mapped : 1);
  shs_os_handle_close(&section->handle);
  shs_os_handle_close(&section->event);
  shs_memory_release(section->companion);
  shs_os_free(section);
}

/* A reference to it lies where Linux has its tickets. */
static struct shs_token *companion_reference(const struct shs_section *section) {
  return (struct shs_token *)shs_section_trailer(section)->tickets;
}

static int make_companion(struct shs_section *section) {
  struct shs_token *reference = companion_reference(section);
  struct shs_writer writer = shs_writer_on(reference->bytes, sizeof reference->bytes);
  int status = shs_heap_alloc(1, false, &section->companion);
  if (status < 0)
    return status;
  shs_heap_count_as_overhead(section->companion);
  status = shs_reference_write(section->companion, &(struct shs_custody){.keeper = SHS_KEEPER_NONE},
                               &writer);
  reference->length = (uint8_t)(writer.at - reference->bytes);
  return status;
}

static int open_companion(struct shs_section *section) {
  struct shs_token reference = *companion_reference(section);
  if (reference.length == 0)
    return 0;
  if (reference.length > sizeof reference.bytes || reference.bytes[0] != SHS_HEAP)
    return shs_fail(EBADMSG, "the name '%s' is damaged", section->name);
  int status = shs_reference_resolve(reference.bytes, reference.length, NULL, &section->companion);
  return status == -ESTALE ? fail_absent(section->name) : status;
}

/* Only PyTorch cannot do without it. A name may be too long to have one. */
static void open_event(struct shs_section *section) {
  char name[SHS_MAX_NAME + sizeof "_event"];
  (void)snprintf(name, sizeof name, "%s_event", section->name);
  (void)shs_win32_event_create(name, &section->event);
}

static int fail_to_open(int status, const char *name) {
  if (status == -ENOENT)
    return fail_absent(name);
  if (status == -EACCES)
    return shs_fail(EACCES, "the name '%s' belongs to another user", name);
  if (status == -EILSEQ)
    return shs_fail(EINVAL, "a name must be UTF-8 on Windows");
  if (status == -EINVAL)
    return shs_fail(EINVAL, "the object named '%s' was not made by shstore", name);
  return shs_fail_system(status, "cannot open the name '%s'", name);
}

static int open_and_map(struct shs_section *section) {
  int status = shs_win32_section_open(section->name, &section->handle);
  if (status < 0)
    return fail_to_open(status, section->name);
  if ((status = map(section)) < 0)
    return status;
  if (section->mapped == 0)
    return fail_to_open(-EINVAL, section->name);
  return section->header->count != 0 ? 0 : fail_absent(section->name);
}

int shs_section_open(const char *name, struct shs_section **section) {
  int status = begin(name, section);
  if (status == 0 && (status = open_and_map(*section)) < 0)
    destroy(*section);
  if (status < 0)
    *section = NULL;
  return status;
}

int shs_section_recognise(struct shs_section *section) {
  struct shs_segment_header header;
  memcpy(&header, section->header, sizeof header);
  int status = shs_segment_recognise(section->name, &header);
  if (status < 0)
    return status;
  if (header.flags & SHS_SEGMENT_UNLINKED)
    return fail_absent(section->name);
  section->id = header.id | 1;
  section->bytes = header.bytes;
  return shs_segment_check_size(section->name, &header, section->mapped);
}

int shs_section_hold(struct shs_section *section) {
  int status = section->id != 0 ? open_companion(section) : 0;
  if (status < 0)
    return status;
  open_event(section);
  for (int32_t count = section->header->count; count > 0 && count < INT32_MAX;) {
    if (atomic_compare_exchange_weak(&section->header->count, &count, count + 1)) {
      section->is_counted = true;
      SHS_STEP("name.counted");
      return 0;
    }
  }
  return fail_absent(section->name);
}

static void subtract_one(const struct shs_section *section) {
  if (--section->header->count == 0)
    shs_win32_event_set(section->event);
}

/* The count rises before the tally and falls after it, so a death between them only
 * delays PyTorch. */
int shs_section_count(struct shs_section *section, int change) {
  if (change > 0)
    section->header->count++;
  int status = shs_segment_count(increfs_of(section), change);
  if ((change > 0) == (status < 0))
    subtract_one(section);
  return status;
}

static void stop_counting(struct shs_section *section) {
  if (section->is_counted)
    subtract_one(section);
  section->is_counted = false;
  SHS_STEP("name.uncounted");
}

bool shs_section_leave(struct shs_section *section) {
  if (is_kept_by_increfs(section) || shs_escrow_is_held(&section->escrow))
    return false;
  stop_counting(section);
  shs_os_handle_close(&section->handle);
  struct shs_os_handle again;
  int status = shs_win32_section_open(section->name, &again);
  shs_os_handle_close(&again);
  return status == -ENOENT;
}

static bool end_if_unwanted(struct shs_kept *kept) {
  struct shs_section *section =
      (struct shs_section *)((char *)kept - offsetof(struct shs_section, kept));
  if (is_kept_by_increfs(section) && shs_os_now() < section->kept_until)
    return false;
  destroy(section);
  return true;
}

static bool keep_for_increfs(struct shs_section *section) {
  if (!is_kept_by_increfs(section) || shs_grace() == 0)
    return false;
  section->kept_until = shs_os_now() + shs_grace();
  section->kept.end_if_unwanted = end_if_unwanted;
  return shs_keep(&section->kept) == 0;
}

void shs_section_close(struct shs_section *section) {
  if (section == NULL)
    return;
  bool was_holder = section->is_counted;
  stop_counting(section);
  if (!was_holder || !keep_for_increfs(section))
    destroy(section);
}

/* Succeeds if the name has no holder, and so is about to go. */
static int check_vacant(const char *name) {
  struct shs_section *section = NULL;
  int status = shs_section_open(name, &section);
  if (status != 0)
    return status == -ENOENT ? 0 : shs_fail(EEXIST, "the name is taken: %s", shs_error_message());
  status = shs_section_recognise(section);
  /* After an unlink, the keepers of its increfs are about to let go. */
  bool has_holder = section->header->count > (int64_t)section->header->increfs;
  destroy(section);
  if (status == -ENOENT && !has_holder)
    return 0;
  if (status == -ENOENT)
    return shs_fail(EEXIST,
                    "the name '%s' is taken: it was unlinked, but Windows keeps a name until its "
                    "holders have released it",
                    name);
  if (status < 0)
    return shs_fail(EEXIST, "the name is taken: %s", shs_error_message());
  return shs_fail(EEXIST, "the name '%s' is taken: a live process holds it, perhaps for a message",
                  name);
}

static int take_name(struct shs_section *section) {
  uint64_t size = shs_segment_size(section->bytes);
  int64_t deadline = shs_os_now() + VANISH_TIMEOUT;
  int status = shs_win32_section_create(section->name, size, true, &section->handle);
  if (status == -EEXIST)
    (void)shs_escrow_collect();
  while (status == -EEXIST) {
    if ((status = check_vacant(section->name)) < 0)
      return status;
    if (shs_os_now() > deadline)
      return shs_fail(EEXIST, "the name '%s' is taken: another process has it open", section->name);
    status = shs_win32_section_create(section->name, size, true, &section->handle);
    if (status == -EEXIST)
      (void)shs_os_sleep_until(shs_os_now() + SHS_MILLISECOND);
  }
  if (status == -EILSEQ)
    return fail_to_open(status, section->name);
  return status < 0 ? shs_fail_system(status, "cannot allocate %" PRIu64 " bytes of named memory",
                                      section->bytes)
                    : 0;
}

/* The name exists already, but others take it for absent until the count is stored. */
static void fill(struct shs_section *section, const void *contents, const struct shs_view *view) {
  struct shs_segment_header header = {.id = section->id};
  size_t after_count = sizeof header.count;
  if (contents != NULL)
    memcpy(section->header + 1, contents, section->bytes);
  shs_segment_format(&header, shs_section_trailer(section), view, section->bytes);
  memcpy((char *)section->header + after_count, (char *)&header + after_count,
         sizeof header - after_count);
  open_event(section);
  shs_win32_event_reset(section->event);
  SHS_STEP("name.linking");
  section->header->count = 1;
  section->is_counted = true;
  SHS_STEP("name.linked");
}

static int check_request(const struct shs_placement *placement, size_t bytes) {
  if (placement->persist)
    return shs_fail(EOPNOTSUPP, "'persist' is not available on Windows; use shstore.map, since a "
                                "name ends with its last process");
  if (bytes >= (UINT64_C(16) << 20) && bytes > shs_os_memory_limit())
    return shs_fail(
        ENOMEM,
        "out of memory: cannot allocate %zu bytes of named memory: the limit is %" PRIu64
        " bytes, the memory of this machine or job",
        bytes, shs_os_memory_limit());
  return 0;
}

int shs_section_create(const struct shs_placement *placement, const struct shs_layout *layout,
                       size_t bytes, struct shs_section **section) {
  uint64_t id = shs_os_random() | 1;
  char chosen[32];
  (void)snprintf(chosen, sizeof chosen, "shstore-%016" PRIx64, id);
  const char *name = placement->name != NULL ? placement->name : chosen;
  int status = check_request(placement, bytes);
  if (status < 0 || (status = shs_name_check(&name)) < 0 || (status = begin(name, section)) != 0)
    return status;
  (*section)->id = id;
  (*section)->bytes = bytes;
  if ((status = take_name(*section)) < 0 || (status = map(*section)) != 0 ||
      (shs_content_stores_messages(layout->content) && (status = make_companion(*section)) < 0)) {
    destroy(*section);
    return status;
  }
  struct shs_view whole = {.layout = *layout};
  fill(*section, placement->contents, placement->view != NULL ? placement->view : &whole);
  return 0;
}
