/* shstore ls. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/survey.h"
#include "cli/text.h"
#include "core/storage/content.h"

#define PIDS_SHOWN 4

static const char *type_of(const struct name_entry *entry) {
  if (entry->damaged)
    return "damaged";
  const struct shs_layout *layout = &entry->layout;
  return layout->content == SHS_ARRAY ? shs_types[layout->type].name
                                      : shs_content_name(layout->content);
}

static int dims_of(const struct name_entry *entry) {
  return entry->damaged || entry->layout.content != SHS_ARRAY ? 0 : entry->layout.dims;
}

static void add_shape(struct table *table, const struct name_entry *entry) {
  char text[SHS_MAX_DIMS * 21] = "-";
  for (int i = 0, length = 0; i < dims_of(entry); i++)
    length += snprintf(text + length, sizeof text - (size_t)length, "%s%" PRId64, i > 0 ? "x" : "",
                       entry->layout.shape[i]);
  table_add(table, "%s", text);
}

static void add_holders(struct table *table, const struct holders *holders) {
  char text[PIDS_SHOWN * 12 + 1] = "-";
  for (size_t i = 0, length = 0; i < holders->count && i < PIDS_SHOWN; i++)
    length += (size_t)snprintf(text + length, sizeof text - length, "%s%" PRId32, i > 0 ? " " : "",
                               holders->pids[i]);
  table_add(table, "%zu", holders->count);
  table_add(table, "%s%s", text, holders->count > PIDS_SHOWN ? " ..." : "");
}

static void print_heaps(const struct survey *survey) {
  struct table table = {.alignment = "lrrrrl"};
  table_add_row(&table, (const char *[]){"HEAP", "SIZE", "BLOCKS", "CACHED", "HOLDERS", "PIDS"});
  for (size_t i = 0; i < survey->heap_count; i++) {
    const struct heap_entry *heap = &survey->heaps[i];
    table_add(&table, "%s", heap->id);
    if (heap->measured) {
      table_add(&table, "%s", readable_size(heap->stats.live_bytes).text);
      table_add(&table, "%" PRIu64, heap->stats.live_blocks);
      table_add(&table, "%s", readable_size(heap->stats.cached_bytes).text);
    } else {
      for (int column = 0; column < 3; column++)
        table_add(&table, "?");
    }
    add_holders(&table, &heap->holders);
  }
  table_print(&table);
}

static void print_names(const struct survey *survey) {
  struct table table = {.alignment = "lllrlrl"};
  table_add_row(&table,
                (const char *[]){"NAME", "TYPE", "SHAPE", "SIZE", "STATE", "HOLDERS", "PIDS"});
  for (size_t i = 0; i < survey->name_count; i++) {
    const struct name_entry *entry = &survey->names[i];
    table_add(&table, "%s", entry->name);
    table_add(&table, "%s", type_of(entry));
    add_shape(&table, entry);
    table_add(&table, "%s", readable_size(entry->bytes).text);
    table_add(&table, "%s", entry->persists ? "persistent" : entry->state);
    add_holders(&table, &entry->holders);
  }
  table_print(&table);
}

static void print_tables(const struct survey *survey) {
  if (survey->heap_count > 0)
    print_heaps(survey);
  if (survey->heap_count > 0 && survey->name_count > 0)
    (void)putchar('\n');
  if (survey->name_count > 0)
    print_names(survey);
  if (survey->heap_count == 0 && survey->name_count == 0 && !survey->failed)
    (void)puts("No heaps and no names.");
}

static void json_holders(const struct holders *holders) {
  json_number("holders", holders->count);
  json_open("pids", '[');
  for (size_t i = 0; i < holders->count; i++)
    json_number(NULL, (uint64_t)holders->pids[i]);
  json_close(']');
}

static void json_heap(const struct heap_entry *heap) {
  json_open(NULL, '{');
  json_text("id", heap->id);
  if (heap->measured) {
    json_number("bytes", heap->stats.live_bytes);
    json_number("blocks", heap->stats.live_blocks);
    json_number("cached_bytes", heap->stats.cached_bytes);
    json_number("limit", heap->stats.limit);
  }
  json_holders(&heap->holders);
  json_close('}');
}

static void json_name(const struct name_entry *entry) {
  json_open(NULL, '{');
  json_text("name", entry->name);
  json_text("type", type_of(entry));
  json_open("shape", '[');
  for (int i = 0; i < dims_of(entry); i++)
    json_number(NULL, (uint64_t)entry->layout.shape[i]);
  json_close(']');
  json_number("bytes", entry->bytes);
  json_text("state", entry->persists ? "persistent" : entry->state);
  json_boolean("persist", entry->persists);
  json_number("increfs", entry->increfs);
  json_holders(&entry->holders);
  json_close('}');
}

static void print_json(const struct survey *survey) {
  json_open(NULL, '{');
  json_open("heaps", '[');
  for (size_t i = 0; i < survey->heap_count; i++)
    json_heap(&survey->heaps[i]);
  json_close(']');
  json_open("names", '[');
  for (size_t i = 0; i < survey->name_count; i++)
    json_name(&survey->names[i]);
  json_close(']');
  json_close('}');
}

int command_ls(const struct invocation *invocation) {
  struct survey survey = {.wants_holders = true};
  survey_heaps(&survey);
  survey_names(&survey);
  if (invocation->json)
    print_json(&survey);
  else
    print_tables(&survey);
  return survey_end(&survey);
}
