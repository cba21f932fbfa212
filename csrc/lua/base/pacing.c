#include "lua/base/pacing.h"

#include <limits.h>

#include "core/heap.h"
#include "lua/base/state.h"
#include "os/system.h"

#define MEBIBYTE (INT64_C(1) << 20)
#define ALLOWANCE_PER_LUA_BYTE 4
/* The Lua heap may shrink, so the allowance is reviewed this many times as it is used up. */
#define REVIEWS_PER_ALLOWANCE 8
/* The least allowance, and the growth for which steps are done at one time. */
#define STEP_BYTES (8 * MEBIBYTE)
/* Mappings and descriptors run out before bytes do, so each mapping counts as this many more. */
#define MAPPING_BYTES (MEBIBYTE / 16)
/* An idle worker whose Lua heap is no larger than this collects, however little it may free. */
#define SMALL_LUA_BYTES (32 * MEBIBYTE)

_Atomic int64_t shs_pacing_total;

static int64_t smaller(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static int64_t larger(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static int64_t storage_bytes(void) {
  return shs_pacing_bytes() +
         atomic_load_explicit(&shs_usage.mappings, memory_order_relaxed) * MAPPING_BYTES;
}

static int64_t lua_bytes(lua_State *L) {
  return (int64_t)lua_gc(L, LUA_GCCOUNT, 0) << 10;
}

static struct shs_pacing *pacing_of(lua_State *L) {
  return &shs_lua_state(L)->pacing;
}

/* Whether it keeps a name, a descriptor or device memory, which others can see until it is
 * freed. */
static bool is_visible(const struct shs_memory *memory) {
  return memory->kind->method > SHS_HEAP;
}

void shs_pacing_arrive(struct shs_pacing *pacing, struct shs_memory *memory) {
  if (shs_memory_add_to_total(memory, &shs_pacing_total))
    pacing->visible += is_visible(memory);
}

void shs_pacing_depart(struct shs_pacing *pacing, const struct shs_memory *memory, bool collected) {
  if (atomic_load_explicit(&memory->strong, memory_order_relaxed) > 1)
    return;
  if (is_visible(memory) && pacing->visible > 0)
    pacing->visible--;
  /* What the collector frees lowers the base, even in a cycle that Lua began itself. An explicit
   * release does not, so a program can make and release many storages again and again with no
   * collection. */
  if (collected) {
    int64_t bytes = (int64_t)memory->bytes;
    pacing->base = smaller(pacing->base, larger(pacing->base, storage_bytes()) - bytes);
    pacing->paid = larger(0, pacing->paid - bytes);
    pacing->review = larger(0, pacing->review - bytes);
  }
}

static int64_t growth(struct shs_pacing *pacing) {
  int64_t now = storage_bytes();
  pacing->base = smaller(pacing->base, now + pacing->ceiling - pacing->allowance);
  return now - pacing->base;
}

bool shs_pacing_is_due(struct shs_pacing *pacing) {
  return growth(pacing) > (pacing->paid > 0 ? pacing->allowance + pacing->paid : pacing->review);
}

/* A cycle finishes before the storages have grown by another quarter of the allowance. So an
 * allowance of four fifths of the ceiling keeps the garbage under it. */
static void set_allowance(lua_State *L, struct shs_pacing *pacing) {
  pacing->ceiling = (int64_t)(shs_heap_limit() / 4);
  pacing->allowance =
      smaller(larger(ALLOWANCE_PER_LUA_BYTE * lua_bytes(L), STEP_BYTES), pacing->ceiling / 5 * 4);
  int64_t interval = larger(pacing->allowance / REVIEWS_PER_ALLOWANCE, STEP_BYTES);
  pacing->review = smaller(larger(0, growth(pacing)) + interval, pacing->allowance);
}

static void note_collection(lua_State *L, struct shs_pacing *pacing) {
  pacing->base = storage_bytes();
  pacing->paid = 0;
  set_allowance(L, pacing);
}

/* Calls lua_gc, and adds its time to the total. */
static int collect(lua_State *L, struct shs_pacing *pacing, int what, int kibibytes) {
  int64_t start = shs_os_now();
  int result = lua_gc(L, what, kibibytes);
  pacing->nanoseconds += shs_os_now() - start;
  return result;
}

/* A cycle that is under way may have marked the storages before they became garbage. So a new
 * table, the sentinel, is left in a weak one, and a cycle counts only if it has collected that. */
static void leave_sentinel(lua_State *L) {
  lua_createtable(L, 1, 0);
  shs_lua_make_weak(L, "v");
  lua_newtable(L);
  lua_rawseti(L, -2, 1);
  shs_lua_set_slot(L, SHS_SLOT_SENTINEL);
}

static bool is_sentinel_gone(lua_State *L) {
  shs_lua_push_slot(L, SHS_SLOT_SENTINEL);
  bool is_gone = lua_objlen(L, -1) == 0;
  lua_pop(L, 1);
  return is_gone;
}

/* Collects in steps, so that a large Lua heap causes no long pause. Steps that add up to the size
 * of that heap complete a cycle. */
static void step(lua_State *L, struct shs_pacing *pacing) {
  if (pacing->paid == 0) {
    leave_sentinel(L);
    /* The program will soon allocate as much as this cycle frees. Faulting in new pages would cost
     * more than the cycle itself, so the heap keeps the old ones. */
    shs_heap_keep_warm((uint64_t)(pacing->allowance / 4 * 5));
  }
  int64_t debt = larger(0, growth(pacing) - pacing->allowance - pacing->paid) + STEP_BYTES;
  double rate = (double)(ALLOWANCE_PER_LUA_BYTE * lua_bytes(L)) / (double)(pacing->allowance + 1);
  double kibibytes = (double)debt / 1024 * (rate > 1 ? rate : 1);
  int size = kibibytes < INT_MAX ? (int)kibibytes : INT_MAX;
  pacing->paid += debt;
  if (collect(L, pacing, LUA_GCSTEP, size) &&
      (is_sentinel_gone(L) || collect(L, pacing, LUA_GCSTEP, size)))
    note_collection(L, pacing);
}

bool shs_lua_is_collection_due(lua_State *L) {
  struct shs_pacing *pacing = pacing_of(L);
  /* A step would restart a collector that the host has stopped. */
  if (!shs_pacing_is_due(pacing) || !lua_gc(L, LUA_GCISRUNNING, 0))
    return false;
  if (pacing->paid == 0)
    set_allowance(L, pacing);
  return shs_pacing_is_due(pacing);
}

void shs_lua_pace(lua_State *L) {
  if (shs_lua_is_collection_due(L))
    step(L, pacing_of(L));
}

double shs_lua_collect_seconds(lua_State *L) {
  return (double)pacing_of(L)->nanoseconds * 1e-9;
}

void shs_lua_restart_pacing(lua_State *L) {
  struct shs_pacing *pacing = pacing_of(L);
  *pacing = (struct shs_pacing){.inherited = storage_bytes()};
  note_collection(L, pacing);
}

bool shs_lua_is_worth_collecting(lua_State *L) {
  struct shs_pacing *pacing = pacing_of(L);
  pacing->inherited = smaller(pacing->inherited, storage_bytes());
  int64_t possible_garbage = storage_bytes() - pacing->inherited;
  bool has_visible = pacing->visible > 0;
  pacing->visible = 0;
  return has_visible || lua_bytes(L) <= larger(possible_garbage, SMALL_LUA_BYTES);
}

bool shs_lua_collect_fully(lua_State *L) {
  struct shs_pacing *pacing = pacing_of(L);
  if (!lua_gc(L, LUA_GCISRUNNING, 0))
    return false;
  /* A second cycle frees the objects that the first one's finalizers released. */
  collect(L, pacing, LUA_GCCOLLECT, 0);
  collect(L, pacing, LUA_GCCOLLECT, 0);
  note_collection(L, pacing);
  return true;
}
