/* The holds of processes. Each process has whole pages of them, so it adds one with a plain store,
 * a fork copies them in order, and a sweep reads only the pages of the dead. */
#include "core/base/error.h"
#include "core/heap/internal.h"
#include "os/probe.h"
#include "os/system.h"

/* A hold's number is its page's and then its place in the page, in this many bits. */
#define PLACE_BITS 8
#define PLACE_MASK ((UINT32_C(1) << PLACE_BITS) - 1)

static void write_hold(const struct heap *heap, struct hold_page *page, uint32_t place,
                       struct record *record, uint32_t block) {
  SHS_ASSERT(has_record_lock(heap, record) && state_of(record) == RECORD_LIVE);
  SHS_ASSERT(block_at(page, place) == 0);
  record->holds++;
  SHS_STEP("heap.hold_counted");
  atomic_store_explicit(&page->blocks[place], block, memory_order_relaxed);
  SHS_STEP("heap.hold_written");
}

static void erase_hold(const struct heap *heap, struct hold_page *page, uint32_t place,
                       struct record *record) {
  SHS_ASSERT(has_record_lock(heap, record) && record->holds > 0);
  SHS_ASSERT(record_at(heap, block_at(page, place)) == record);
  atomic_store_explicit(&page->blocks[place], 0, memory_order_relaxed);
  SHS_STEP("heap.hold_erased");
  record->holds--;
}

/* Doubles the table, unless another process just did. */
static int grow(struct heap *heap) {
  uint32_t pages = capacity(heap, HOLD_PAGES);
  int status = shs_heap_lock_allocator(heap);
  if (status < 0)
    return status;
  if (capacity(heap, HOLD_PAGES) == pages)
    status = shs_heap_grow_table(heap, HOLD_PAGES);
  shs_heap_unlock_allocator(heap);
  heap->header->next_hold_page = pages;
  return status;
}

/* Gives the number of a page that is now the seat's, or a failure. */
static int claim_page(struct heap *heap, uint32_t seat) {
  int status = 0;
  for (; status == 0; status = grow(heap)) {
    uint32_t pages = capacity(heap, HOLD_PAGES), first = heap->header->next_hold_page;
    for (uint32_t i = 0; i < pages; i++) {
      uint32_t number = (first + i) & (pages - 1), nobody = 0;
      struct hold_page *page = page_at(heap, number);
      if (seat_of(page) == 0 && atomic_compare_exchange_strong(&page->seat, &nobody, seat)) {
        SHS_STEP("heap.hold_page_claimed");
        heap->header->next_hold_page = number + 1;
        return (int)number;
      }
    }
  }
  return status;
}

static void free_page(struct heap *heap, uint32_t number) {
  atomic_store_explicit(&page_at(heap, number)->seat, 0, memory_order_release);
  if (number < heap->header->next_hold_page)
    heap->header->next_hold_page = number;
}

static void list_with_room(struct own_holds *holds, uint32_t index) {
  holds->pages[index].next_with_room = holds->first_with_room;
  holds->first_with_room = index + 1;
}

static int add_own_page(struct own_holds *holds) {
  if (holds->count == holds->room) {
    uint32_t room = holds->room * 2 + 4;
    struct own_page *pages = shs_os_realloc(holds->pages, room * sizeof *pages);
    if (pages == NULL)
      return shs_fail_system(-ENOMEM, "out of memory: cannot keep track of another storage");
    holds->pages = pages;
    holds->room = room;
  }
  struct own_page *page = &holds->pages[holds->count];
  *page = (struct own_page){.free_count = HOLDS_PER_PAGE};
  for (uint32_t i = 0; i < HOLDS_PER_PAGE; i++)
    page->free[i] = (uint8_t)(HOLDS_PER_PAGE - 1 - i);
  list_with_room(holds, holds->count++);
  return 0;
}

/* Afterwards the first page with room exists and is in the table. */
__attribute__((noinline)) static int make_room(struct heap *heap) {
  struct own_holds *holds = &heap->holds;
  int status = holds->first_with_room == 0 ? add_own_page(holds) : 0;
  int number = status < 0 ? status : claim_page(heap, heap->seat.number);
  if (number < 0)
    return number;
  struct own_page *page = &holds->pages[holds->first_with_room - 1];
  page->number = (uint32_t)number;
  page->shared = page_at(heap, page->number);
  return 0;
}

int shs_heap_add_hold(struct heap *heap, struct record *record, uint32_t block) {
  struct own_holds *holds = &heap->holds;
  if (holds->first_with_room == 0 || holds->pages[holds->first_with_room - 1].shared == NULL) {
    int status = make_room(heap);
    if (status < 0)
      return status;
  }
  uint32_t index = holds->first_with_room - 1;
  struct own_page *page = &holds->pages[index];
  uint32_t place = page->free[--page->free_count];
  if (page->free_count == 0)
    holds->first_with_room = page->next_with_room;
  write_hold(heap, page->shared, place, record, block);
  return (int)(index << PLACE_BITS | place);
}

static bool is_empty(const struct own_page *page) {
  return page->free_count == HOLDS_PER_PAGE;
}

void shs_heap_drop_hold(struct heap *heap, uint32_t block, uint32_t hold, bool is_made_here) {
  uint32_t index = hold >> PLACE_BITS, place = hold & PLACE_MASK;
  struct own_page *page = &heap->holds.pages[index];
  if (page->is_frozen)
    return;
  struct record *record = shs_heap_try_record(heap, block);
  if (record == NULL) {
    shs_heap_postpone(heap, block, (int32_t)hold);
    return;
  }
  erase_hold(heap, page->shared, place, record);
  if (page->free_count == 0)
    list_with_room(&heap->holds, index);
  page->free[page->free_count++] = (uint8_t)place;
  /* The page that the next hold goes to is kept. */
  if (is_empty(page) && heap->holds.first_with_room != index + 1) {
    free_page(heap, page->number);
    page->shared = NULL;
  }
  if (is_made_here)
    shs_heap_settle_own(heap, block);
  else
    shs_heap_settle(heap, block);
}

bool shs_heap_is_frozen(const struct heap *heap, uint32_t hold) {
  return heap->holds.pages[hold >> PLACE_BITS].is_frozen;
}

uint32_t shs_heap_locate_hold(const struct heap *heap, uint32_t hold) {
  const struct own_page *page = &heap->holds.pages[hold >> PLACE_BITS];
  return page->shared != NULL ? page->number << PLACE_BITS | ((hold & PLACE_MASK) + 1) : 0;
}

uint32_t shs_heap_holder_at(const struct heap *heap, uint32_t place, uint32_t block) {
  if (place >> PLACE_BITS >= capacity(heap, HOLD_PAGES) || (place & PLACE_MASK) == 0)
    return 0;
  const struct hold_page *page = page_at(heap, place >> PLACE_BITS);
  return block_at(page, (place & PLACE_MASK) - 1) == block ? seat_of(page) : 0;
}

/* For a page that no process is using: a dead one's, or a coming child's. */
static bool drop_at(struct heap *heap, struct hold_page *page, uint32_t place) {
  uint32_t block = block_at(page, place);
  if (block == 0)
    return true;
  struct record *record = shs_heap_try_record(heap, block);
  if (record == NULL)
    return false;
  erase_hold(heap, page, place, record);
  shs_heap_settle(heap, block);
  return true;
}

bool shs_heap_drop_holds_of(struct heap *heap, const struct seat_set *seats) {
  bool is_done = true;
  for (uint32_t number = 0; number < capacity(heap, HOLD_PAGES); number++) {
    struct hold_page *page = page_at(heap, number);
    if (!has_seat(seats, seat_of(page)))
      continue;
    bool is_cleared = true;
    for (uint32_t place = 0; place < HOLDS_PER_PAGE; place++)
      is_cleared &= drop_at(heap, page, place);
    if (is_cleared)
      free_page(heap, number);
    is_done &= is_cleared;
  }
  return is_done;
}

static void list_pages_with_room(struct own_holds *holds) {
  holds->first_with_room = 0;
  for (uint32_t index = holds->count; index-- > 0;)
    if (!holds->pages[index].is_frozen && holds->pages[index].free_count > 0)
      list_with_room(holds, index);
}

void shs_heap_freeze_holds(struct heap *heap) {
  struct own_holds *holds = &heap->holds;
  for (struct own_page *page = holds->pages; page < holds->pages + holds->count; page++) {
    if (!page->is_frozen && !is_empty(page)) {
      page->is_frozen = true;
      holds->lender = heap->seat.number;
    }
  }
  list_pages_with_room(holds);
}

static int copy_page(struct heap *heap, struct own_page *page) {
  int number =
      page->child_copy != 0 ? (int)page->child_copy - 1 : claim_page(heap, heap->child_seat.number);
  if (number < 0)
    return number;
  page->child_copy = (uint32_t)number + 1;
  struct hold_page *copy = page_at(heap, (uint32_t)number);
  for (uint32_t place = 0; place < HOLDS_PER_PAGE; place++) {
    uint32_t block = block_at(page->shared, place);
    if (block_at(copy, place) == block)
      continue;
    if (!drop_at(heap, copy, place))
      return shs_heap_refuse_to_wait();
    if (block == 0)
      continue;
    struct record *record = shs_heap_try_record(heap, block);
    if (record == NULL)
      return shs_heap_refuse_to_wait();
    write_hold(heap, copy, place, record, block);
    shs_heap_unlock_record(record);
  }
  return 0;
}

static void make_permanent(struct heap *heap, const struct hold_page *page) {
  for (uint32_t place = 0; place < HOLDS_PER_PAGE; place++) {
    uint32_t block = block_at(page, place);
    if (block != 0) {
      struct record *record = shs_heap_lock_record(heap, block);
      record->flags |= RECORD_PERMANENT;
      shs_heap_unlock_record(record);
    }
  }
}

int shs_heap_copy_holds(struct heap *heap, bool is_forking) {
  struct own_holds *holds = &heap->holds;
  bool has_child_seat = heap->child_seat.number != 0;
  for (struct own_page *page = holds->pages; page < holds->pages + holds->count; page++) {
    if (page->shared == NULL || is_empty(page) || (page->is_frozen && has_child_seat))
      continue;
    int status = has_child_seat ? copy_page(heap, page) : -EUSERS;
    if (status < 0 && is_forking)
      make_permanent(heap, page->shared);
    else if (status == -EAGAIN)
      return status;
  }
  return 0;
}

void shs_heap_forget_copies(struct heap *heap) {
  struct own_holds *holds = &heap->holds;
  for (struct own_page *page = holds->pages; page < holds->pages + holds->count; page++)
    if (page->child_copy != 0)
      page->child_copy = 0;
}

void shs_heap_adopt_copies(struct heap *heap) {
  struct own_holds *holds = &heap->holds;
  bool has_seat = heap->seat.number != 0;
  for (struct own_page *page = holds->pages; page < holds->pages + holds->count; page++) {
    if (page->is_frozen && has_seat)
      continue;
    bool is_copied = page->child_copy != 0 && !is_empty(page);
    page->number = page->child_copy - 1;
    page->shared = is_copied ? page_at(heap, page->number) : NULL;
    page->is_frozen = !is_copied && !is_empty(page);
    page->child_copy = 0;
  }
  if (!has_seat)
    holds->lender = 0;
  list_pages_with_room(holds);
}
