/* The collector cannot see a storage's bytes, so they are charged to it here as extra work. */
#include <limits.h>

#include "core/error.h"
#include "core/escrow.h"
#include "core/heap.h"
#include "lua/state.h"

#define MEBIBYTE (UINT64_C(1) << 20)
/* Debt is paid in steps of this size, since a step restarts a cycle however little is owed. */
#define STEP_BYTES (8 * MEBIBYTE)
/* A cycle ends before this many new bytes, however large the Lua heap is. */
#define CYCLE_BYTES (128 * MEBIBYTE)
#define LOWEST_RATE 0.125
/* A descriptor or a mapping is scarcer than its bytes suggest. */
#define MAPPING_BYTES (MEBIBYTE / 16)

struct pacing {
  uint64_t debt;
  uint64_t last_large; /* the bytes of the latest memory that was a step's worth by itself */
  uint64_t credit;     /* what was paid ahead for the next */
  uint64_t heap_limit; /* as of the last step, since asking takes a lock */
};

static struct pacing *pacing_of(lua_State *L) {
  shs_lua_push_slot(L, SHS_SLOT_PACING);
  struct pacing *pacing = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (pacing == NULL) {
    pacing = lua_newuserdata(L, sizeof *pacing);
    *pacing = (struct pacing){.heap_limit = shs_heap_limit()};
    shs_lua_set_slot(L, SHS_SLOT_PACING);
  }
  return pacing;
}

static uint64_t smaller(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

static uint64_t larger(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

static uint64_t weight(enum shs_method method, size_t bytes) {
  bool has_mapping = method == SHS_FD || method == SHS_NAME || method == SHS_FILE;
  return larger(bytes, has_mapping ? MAPPING_BYTES : 0);
}

/* Charged byte for byte, the debt would finish a cycle of a small Lua heap at every step, which
 * keeps reuse warm, but would let garbage grow with a large one: so a large one is charged more. As
 * live storages pile up the charge falls again, which keeps the cost of each one flat. */
static void step(lua_State *L, uint64_t debt, uint64_t heap_limit) {
  uint64_t alive = (uint64_t)atomic_load_explicit(&shs_usage.counted, memory_order_relaxed);
  uint64_t allowance = smaller(larger(CYCLE_BYTES, alive / 2), heap_limit / 4 + 1);
  uint64_t lua_bytes = (uint64_t)lua_gc(L, LUA_GCCOUNT, 0) << 10;
  double rate = (double)larger(lua_bytes, CYCLE_BYTES) / (double)allowance;
  double kibibytes = (double)debt / 1024 * (rate > LOWEST_RATE ? rate : LOWEST_RATE);
  lua_gc(L, LUA_GCSTEP, kibibytes < INT_MAX ? (int)kibibytes : INT_MAX);
}

static void charge(lua_State *L, struct pacing *pacing, uint64_t bytes) {
  uint64_t debt = pacing->debt += bytes;
  if (debt < smaller(STEP_BYTES, pacing->heap_limit / 16))
    return;
  pacing->debt = 0;
  pacing->heap_limit = shs_heap_limit();
  /* A step would restart a collector that the host has stopped. */
  if (lua_gc(L, LUA_GCISRUNNING, 0))
    step(L, debt, pacing->heap_limit);
}

void shs_lua_expect_memory(lua_State *L, enum shs_method method, size_t bytes) {
  struct pacing *pacing = pacing_of(L);
  uint64_t owed = weight(method, bytes), paid = smaller(pacing->credit, owed);
  pacing->credit -= paid;
  if (bytes >= STEP_BYTES)
    pacing->last_large = bytes;
  charge(L, pacing, owed - paid);
}

void shs_lua_memory_arrived(struct shs_memory *memory) {
  if ((atomic_fetch_or(&memory->flags, SHS_MEMORY_COUNTED) & SHS_MEMORY_COUNTED) == 0)
    atomic_fetch_add_explicit(&shs_usage.counted, (int64_t)memory->bytes, memory_order_relaxed);
}

void shs_lua_count_memory(lua_State *L, struct shs_memory *memory) {
  if (shs_memory_has(memory, SHS_MEMORY_COUNTED))
    return;
  shs_lua_memory_arrived(memory);
  shs_lua_expect_memory(L, memory->kind->method, memory->bytes);
}

bool shs_lua_can_collect_ahead(lua_State *L) {
  return pacing_of(L)->last_large > 0;
}

void shs_lua_collect_ahead(lua_State *L) {
  struct pacing *pacing = pacing_of(L);
  pacing->credit = pacing->last_large;
  pacing->last_large = 0;
  charge(L, pacing, pacing->credit);
}

void shs_lua_discount_memory(lua_State *L, const struct shs_memory *memory) {
  if (atomic_load_explicit(&memory->strong, memory_order_relaxed) > 1)
    return;
  uint64_t paid = weight(memory->kind->method, memory->bytes);
  struct pacing *pacing = pacing_of(L);
  pacing->last_large = 0;
  pacing->debt -= smaller(pacing->debt, paid);
}

bool shs_lua_collect_for(lua_State *L, int status) {
  bool is_shortage = status == -ENOMEM || status == -ENOSPC || status == -EMFILE ||
                     status == -ENFILE || status == -EDQUOT;
  if (!is_shortage || !lua_gc(L, LUA_GCISRUNNING, 0))
    return is_shortage && shs_escrow_collect() > 0;
  /* The second cycle takes what only the first one's finalizers let go of. */
  lua_gc(L, LUA_GCCOLLECT, 0);
  lua_gc(L, LUA_GCCOLLECT, 0);
  (void)shs_escrow_collect();
  return true;
}
