/* Held segments as memories: making them, finding them and releasing them. */
#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "core/name/linux/internal.h"
#include "core/name/linux/manager.h"

struct shs_memory *shs_name_find(uint64_t id, uint64_t inode) {
  return shs_memory_look_up(&shs_name_kind, &(struct shs_memory_key){{id, inode}});
}

/* A memory with room for its segment, made first so that nothing can fail once a name exists. */
static struct shs_memory *new_memory(void) {
  struct shs_held_segment *segment = shs_os_alloc_zeroed(1, sizeof *segment);
  if (segment == NULL) {
    shs_error_set_system(-ENOMEM, "out of memory: cannot keep track of another name");
    return NULL;
  }
  struct shs_memory *memory = shs_memory_new(&shs_name_kind, segment, 0);
  if (memory == NULL)
    shs_os_free(segment);
  else
    memory->state.pointer = segment;
  return memory;
}

void shs_name_destroy(struct shs_memory *memory) {
  struct shs_held_segment *segment = shs_name_segment(memory);
  if (segment->header != NULL) {
    shs_segment_release(segment);
    shs_usage.mappings--;
  }
  shs_os_free(segment);
}

/* Finishes a new memory after the attempt to hold its segment gave `status`. */
static int adopt(int status, struct shs_memory *fresh, struct shs_memory **memory) {
  struct shs_held_segment *segment = shs_name_segment(fresh);
  if (status < 0) {
    segment->header = NULL;
    shs_memory_release(fresh);
    return status;
  }
  fresh->base = (char *)(segment->header + 1);
  fresh->bytes = segment->bytes;
  shs_usage.mappings++;
  *memory = shs_memory_intern(fresh, &(struct shs_memory_key){{segment->id, segment->inode}});
  return 0;
}

int shs_name_create(const struct shs_placement *placement, const struct shs_layout *layout,
                    size_t bytes, struct shs_memory **memory) {
  struct shs_memory *fresh = new_memory();
  if (fresh == NULL)
    return -ENOMEM;
  int status = shs_segment_create(placement, layout, bytes, shs_name_segment(fresh));
  status = adopt(status, fresh, memory);
  if (status == 0 && (placement->name != NULL || placement->persist))
    shs_memory_mark(*memory, SHS_MEMORY_PUBLISHED);
  return status;
}

static int attach_afresh(struct shs_segment_file *file, struct shs_memory **memory) {
  struct shs_memory *fresh = new_memory();
  if (fresh == NULL)
    return -ENOMEM;
  int status = adopt(shs_segment_hold(file, shs_name_segment(fresh)), fresh, memory);
  if (status == 0 && !(shs_name_segment(*memory)->header->flags & SHS_SEGMENT_PERSISTS))
    shs_manager_summon();
  return status;
}

int shs_name_attach(struct shs_segment_file *file, struct shs_memory **memory) {
  /* Even memory that this process has would fault where the file has been cut. */
  int status = shs_segment_check_size(file->name, &file->header, file->info.size);
  if (status == 0 && (*memory = shs_name_find(file->header.id, file->info.inode)) == NULL)
    status = attach_afresh(file, memory);
  shs_segment_close(file);
  if (status == 0)
    shs_memory_mark(*memory, SHS_MEMORY_PUBLISHED);
  return status;
}

int shs_name_count(struct shs_memory *memory, int change) {
  const struct shs_held_segment *segment = shs_name_segment(memory);
  if (change > 0)
    shs_segment_renew_grace(segment);
  return shs_segment_count(&segment->header->increfs, change);
}
