#include "core/message/stored.h"

#include "core/heap.h"
#include "core/name.h"

void shs_stored_drop_tagged(struct shs_memory *owner, uint32_t tag) {
  if (owner->kind->method == SHS_HEAP)
    (void)shs_heap_drop_queued(owner, tag);
  else
    shs_name_drop_queued(owner, tag);
}

int shs_stored_open(struct shs_incoming *copy) {
  copy->is_borrowed = true;
  int status = shs_incoming_parse(copy);
  if (status == 0)
    status = shs_incoming_open(copy);
  /* No entry is left unopened, so a commit now finds no hold to drop. */
  copy->is_borrowed = false;
  if (status < 0)
    shs_incoming_abort(copy);
  return status;
}

bool shs_stored_is_last_holder(const struct shs_memory *owner) {
  return owner->kind->method == SHS_HEAP ? shs_heap_holds(owner) == 1 : shs_name_is_last(owner);
}
