/* The "cuda" kind of memory: how it is made, sent and received. */
#include "core/base/error.h"
#include "core/memory/kinds.h"
#include "cuda/cuda.h"
#include "cuda/reference.h"
#include "cuda/region.h"
#include "cuda/transfer.h"

static int initialize(struct shs_memory *memory, const struct shs_placement *placement) {
  static const char zero = 0;
  if (placement->contents != NULL)
    return shs_cuda_transfers.copy(memory, memory->base, NULL, placement->contents, memory->bytes);
  return placement->zero ? shs_cuda_transfers.fill(memory, memory->base, &zero, 1, memory->bytes)
                         : 0;
}

static int create(const struct shs_placement *placement, const struct shs_layout *layout,
                  size_t bytes, struct shs_memory **created) {
  if (layout->content != SHS_ARRAY)
    return shs_fail(EINVAL, "only storages can be on a device");
  struct shs_cuda_region parts = {0};
  int status = shs_cuda_allocate(placement->device, bytes, &parts.chunk);
  if (status < 0)
    return status;
  parts.block = parts.chunk->block;
  struct shs_memory *memory;
  if ((status = shs_cuda_region_adopt(&parts, parts.chunk->offset, bytes, &memory)) < 0)
    return status;
  if ((status = initialize(memory, placement)) < 0)
    shs_memory_release(memory);
  else
    *created = memory;
  return status;
}

static int describe(struct shs_memory *memory, struct shs_cuda_reference *reference) {
  const struct shs_cuda_region *region = shs_cuda_region_of(memory);
  int status = shs_cuda_region_export(memory, &reference->handle);
  if (status < 0 || (status = shs_cuda_bus_of(memory->device, &reference->bus)) < 0)
    return status;
  reference->offset = (size_t)(memory->base - region->block->base);
  reference->bytes = memory->bytes;
  if (region->exporter == NULL)
    return shs_cuda_exporter_self(&reference->exporter);
  reference->exporter = region->exporter->address;
  return 0;
}

static int refer(struct shs_memory *memory, const struct shs_custody *custody,
                 struct shs_writer *writer) {
  struct shs_cuda_reference reference;
  int status = describe(memory, &reference);
  if (status < 0)
    return status;
  shs_cuda_reference_write(&reference, writer);
  struct shs_cuda_region *region = shs_cuda_region_of(memory);
  return region->token != NULL ? shs_escrow_forward(region->token, custody, writer)
                               : shs_escrow_refer(&region->escrow, custody, writer);
}

/* The token is taken before the block is opened, since until then the exporter may free the
 * block. */
static int borrow(const struct shs_cuda_reference *reference, struct shs_reader token,
                  struct shs_cuda_region *parts) {
  int device = shs_cuda_device_at(&reference->bus);
  if (device < 0)
    return device;
  int status = shs_cuda_exporter_watch(&reference->exporter, &parts->exporter);
  if (status < 0 || (status = shs_cuda_exporter_check(parts->exporter)) < 0 ||
      (status = shs_escrow_peek(&token, &parts->token)) < 0)
    return status;
  shs_cuda_lock();
  status = shs_cuda_block_open(device, &reference->handle, reference->offset + reference->bytes,
                               &parts->block);
  shs_cuda_unlock();
  /* An exporter that died meanwhile explains a failure better than the driver does. */
  return status < 0 && shs_cuda_exporter_check(parts->exporter) < 0 ? -ESTALE : status;
}

static struct shs_memory *find_owned(const struct shs_cuda_block *block,
                                     const struct shs_cuda_reference *reference) {
  struct shs_memory *memory =
      block->imported ? NULL : shs_cuda_region_find(block->base + reference->offset);
  if (memory == NULL || memory->bytes == reference->bytes)
    return memory;
  shs_memory_release(memory);
  return NULL;
}

/* Leaves the reader at the token. */
static int peek(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                struct shs_memory **memory) {
  (void)descriptors;
  struct shs_cuda_reference reference;
  struct shs_cuda_region parts = {0};
  int status = shs_cuda_reference_read(reader, &reference);
  if (status < 0)
    return status;
  status = borrow(&reference, *reader, &parts);
  if (status < 0 || (*memory = find_owned(parts.block, &reference)) != NULL)
    shs_cuda_region_abandon(&parts);
  else
    status = shs_cuda_region_open(&parts, reference.offset, reference.bytes, memory);
  return status;
}

static int resolve(struct shs_reader *reader, const struct shs_descriptors *descriptors,
                   struct shs_memory **memory) {
  int status = peek(reader, descriptors, memory);
  if (status == 0)
    shs_escrow_discard(reader);
  return status;
}

static void discard(struct shs_reader *reader) {
  struct shs_cuda_reference reference;
  if (shs_cuda_reference_read(reader, &reference) == 0)
    shs_escrow_discard(reader);
}

static void transfer(struct shs_reader *reader, const struct shs_custody *custody) {
  struct shs_cuda_reference reference;
  if (shs_cuda_reference_read(reader, &reference) == 0)
    shs_escrow_transfer(reader, custody);
}

static int count(struct shs_memory *memory, int change) {
  struct shs_cuda_region *region = shs_cuda_region_of(memory);
  if (region->token != NULL)
    return region->token->kind->count(region->token, change);
  struct shs_memory *token;
  int status = shs_escrow_token(&region->escrow, &token);
  if (status < 0)
    return status;
  status = token->kind->count(token, change);
  shs_memory_release(token);
  return status;
}

const struct shs_kind shs_cuda_kind = {
    .method = SHS_CUDA,
    .create = create,
    .destroy = shs_cuda_region_destroy,
    .refer = refer,
    .resolve = resolve,
    .peek = peek,
    .discard = discard,
    .transfer = transfer,
    .count = count,
    .device = &shs_cuda_transfers,
};

__attribute__((constructor)) static void register_kind(void) {
  shs_kind_register(&shs_cuda_kind);
}
