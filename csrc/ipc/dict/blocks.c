/* A table's free blocks. They are binned by size and joined with their neighbours, so the room of
 * small entries can serve large ones. */
#include "ipc/dict/table.h"

static uint32_t bin_of(uint32_t units) {
  if (units < 8)
    return units;
  uint32_t power = 31 - (uint32_t)__builtin_clz(units);
  return (power - 1) * 4 + (units >> (power - 2) & 3);
}

static uint64_t bit_of(uint32_t bin) {
  return UINT64_C(1) << bin % 64;
}

static void leave_bin(struct shs_table *table, const struct shs_dict_block *block) {
  uint32_t *link = block->previous != 0 ? &shs_table_block(table, block->previous)->next
                                        : &table->header->bins[bin_of(block->units)];
  shs_table_set(table, link, block->next);
  if (block->next != 0)
    shs_table_set(table, &shs_table_block(table, block->next)->previous, block->previous);
}

static void enter_bin(struct shs_table *table, uint32_t at, struct shs_dict_block *block) {
  uint32_t bin = bin_of(block->units), *head = &table->header->bins[bin];
  if (!shs_table_save(table, &block->next))
    return;
  block->next = *head;
  block->previous = 0;
  if (*head != 0)
    shs_table_set(table, &shs_table_block(table, *head)->previous, at);
  table->header->filled_bins[bin / 64] |= bit_of(bin);
  shs_table_set(table, head, at);
}

/* The first block of a bin that is large enough, among its first `most`; or 0. */
static uint32_t search_bin(struct shs_table *table, uint32_t bin, uint32_t units, uint32_t most) {
  uint32_t at = table->header->bins[bin];
  for (uint32_t steps = 0; at != 0 && steps < most && shs_table_step(table, &steps);) {
    const struct shs_dict_block *block = shs_table_block(table, at);
    if (block->units >= units)
      return at;
    at = block->next;
  }
  return 0;
}

static uint32_t search_bins_from(struct shs_table *table, uint32_t bin, uint32_t units) {
  while (bin < SHS_DICT_BINS) {
    uint64_t *filled = &table->header->filled_bins[bin / 64], later = *filled >> bin % 64;
    if ((later & 1) == 0) {
      bin += later != 0 ? (uint32_t)__builtin_ctzll(later) : 64 - bin % 64;
    } else if (table->header->bins[bin] != 0) {
      return search_bin(table, bin, units, 1);
    } else {
      *filled &= ~bit_of(bin);
    }
  }
  return 0;
}

/* A bin's blocks differ in size, so its own is searched through only as a last resort. */
static uint32_t find_free(struct shs_table *table, uint32_t units) {
  uint32_t bin = bin_of(units), at = search_bin(table, bin, units, 1);
  if (at == 0)
    at = search_bins_from(table, bin + 1, units);
  return at != 0 ? at : search_bin(table, bin, units, UINT32_MAX);
}

static void add_to_used(struct shs_table *table, uint32_t units) {
  shs_table_set(table, &table->header->used_units, table->header->used_units + units);
}

/* Makes a free block of these units and of any free block after them. */
static void make_free(struct shs_table *table, uint32_t at, uint32_t units, uint32_t units_before) {
  struct shs_dict_block *block = (void *)((char *)table->header + (size_t)at * SHS_DICT_UNIT);
  const struct shs_dict_block *after =
      at + units < table->end ? shs_table_block(table, at + units) : NULL;
  if (after != NULL && after->form == 0) {
    leave_bin(table, after);
    units += after->units;
  }
  if (at + units < table->end)
    shs_table_set(table, &shs_table_block(table, at + units)->units_before, units);
  if (!shs_table_save(table, &block->units))
    return;
  block->units = units;
  block->units_before = units_before;
  shs_table_set(table, &block->form, 0);
  enter_bin(table, at, block);
}

/* Gives how many units it freed. */
static uint32_t cut(struct shs_table *table, uint32_t at, uint32_t units) {
  struct shs_dict_block *block = shs_table_block(table, at);
  if (block->units < units + SHS_DICT_LEAST_UNITS)
    return 0;
  uint32_t rest = block->units - units;
  shs_table_set(table, &block->units, units);
  make_free(table, at + units, rest, units);
  return rest;
}

uint32_t shs_table_allocate(struct shs_table *table, uint64_t units, uint32_t form) {
  uint32_t at = units <= table->end - table->first ? find_free(table, (uint32_t)units) : 0;
  if (at == 0)
    return 0;
  struct shs_dict_block *block = shs_table_block(table, at);
  uint32_t taken = block->units;
  leave_bin(table, block);
  shs_table_set(table, &block->form, form);
  add_to_used(table, taken - cut(table, at, (uint32_t)units));
  return table->is_damaged ? 0 : at;
}

void shs_table_trim(struct shs_table *table, uint32_t at, uint32_t units) {
  uint32_t freed = cut(table, at, units);
  if (freed > 0)
    add_to_used(table, -freed);
}

void shs_table_free(struct shs_table *table, uint32_t at) {
  const struct shs_dict_block *block = shs_table_block(table, at);
  uint32_t units = block->units, units_before = block->units_before;
  add_to_used(table, -units);
  const struct shs_dict_block *before =
      units_before != 0 ? shs_table_block(table, at - units_before) : NULL;
  if (before != NULL && before->form == 0) {
    table->is_damaged |= before->units != units_before;
    leave_bin(table, before);
    at -= units_before;
    units += units_before;
    units_before = before->units_before;
  }
  if (!table->is_damaged)
    make_free(table, at, units, units_before);
}

void shs_table_free_rest(struct shs_table *table, uint32_t at, uint32_t units_before) {
  SHS_ASSERT(at + SHS_DICT_LEAST_UNITS <= table->end);
  struct shs_dict_block *block = (void *)((char *)table->header + (size_t)at * SHS_DICT_UNIT);
  *block = (struct shs_dict_block){.units = table->end - at, .units_before = units_before};
  uint32_t bin = bin_of(block->units);
  table->header->bins[bin] = at;
  table->header->filled_bins[bin / 64] |= bit_of(bin);
}
