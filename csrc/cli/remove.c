/* shstore gc and shstore rm. Heaps need neither: the system frees one with its last process. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/survey.h"
#include "cli/text.h"
#include "core/base/error.h"

struct totals {
  uint64_t names, bytes, in_grace;
};

static struct totals total(const struct survey *survey) {
  struct totals totals = {0};
  for (size_t i = 0; i < survey->name_count; i++) {
    const struct name_entry *entry = &survey->names[i];
    totals.in_grace += entry->is_in_grace;
    totals.names += entry->is_dead;
    totals.bytes += entry->is_dead ? entry->bytes : 0;
  }
  return totals;
}

static void print_dead(const struct survey *survey, bool dry_run) {
  struct table table = {.alignment = "lr"};
  struct totals totals = total(survey);
  for (size_t i = 0; i < survey->name_count; i++) {
    const struct name_entry *entry = &survey->names[i];
    if (entry->is_dead)
      table_add_row(&table, (const char *[]){entry->name, readable_size(entry->bytes).text});
  }
  table_print(&table);
  if (totals.names == 0)
    (void)puts(survey->failed ? "Nothing was removed." : "Nothing to remove.");
  else
    (void)printf("%s %s, %s.\n", dry_run ? "Would remove" : "Removed",
                 counted(totals.names, "name").text, readable_size(totals.bytes).text);
  if (totals.in_grace > 0)
    (void)printf("Kept %s whose grace period has not ended.\n",
                 counted(totals.in_grace, "name").text);
}

static void json_dead(const struct survey *survey, bool dry_run) {
  struct totals totals = total(survey);
  json_open(NULL, '{');
  json_boolean("dry_run", dry_run);
  json_open("removed", '[');
  for (size_t i = 0; i < survey->name_count; i++)
    if (survey->names[i].is_dead)
      json_text(NULL, survey->names[i].name);
  json_close(']');
  json_number("bytes", totals.bytes);
  json_number("in_grace", totals.in_grace);
  json_close('}');
}

int command_gc(const struct invocation *invocation) {
  struct survey survey = {.removes_dead = !invocation->dry_run};
  survey_names(&survey);
  if (invocation->json)
    json_dead(&survey, invocation->dry_run);
  else
    print_dead(&survey, invocation->dry_run);
  return survey_end(&survey);
}

int command_rm(const struct invocation *invocation) {
  int status = STATUS_OK;
  if (invocation->json) {
    json_open(NULL, '{');
    json_open("removed", '[');
  }
  for (int i = 0; i < invocation->name_count; i++) {
    if (shs_name_unlink(invocation->names[i]) < 0) {
      complain("%s", shs_error_message());
      status = STATUS_FAILED;
    } else if (invocation->json) {
      json_text(NULL, invocation->names[i]);
    }
  }
  if (invocation->json) {
    json_close(']');
    json_close('}');
  }
  return status;
}
