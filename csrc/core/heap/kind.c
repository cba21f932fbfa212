/* The heap as a kind of memory. */
#include "core/heap/internal.h"
#include "core/memory/kinds.h"

const struct shs_kind shs_heap_kind = {.method = SHS_HEAP,
                                       .create = shs_heap_create,
                                       .destroy = shs_heap_destroy,
                                       .relist = shs_heap_relist,
                                       .refer = shs_heap_refer,
                                       .resolve = shs_heap_resolve,
                                       .peek = shs_heap_peek,
                                       .discard = shs_heap_discard,
                                       .transfer = shs_heap_transfer,
                                       .count = shs_heap_count};
