/* shstore doctor. */
#include "cli/doctor.h"

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/text.h"

static const char *const verdicts[] = {
    [GOOD] = "ok", [ABSENT] = "absent", [WARNING] = "warning", [BROKEN] = "failed"};

static void print_table(const struct finding *findings) {
  struct table table = {.alignment = "lll"};
  table_add_row(&table, (const char *[]){"CHECK", "STATUS", "DETAIL"});
  for (size_t i = 0; i < MOST_CHECKS && checks[i].name != NULL; i++)
    table_add_row(&table, (const char *[]){checks[i].name, verdicts[findings[i].verdict],
                                           findings[i].detail});
  table_print(&table);
}

static void print_json(const struct finding *findings, bool ok) {
  json_open(NULL, '{');
  json_boolean("ok", ok);
  json_open("checks", '[');
  for (size_t i = 0; i < MOST_CHECKS && checks[i].name != NULL; i++) {
    json_open(NULL, '{');
    json_text("name", checks[i].name);
    json_text("status", verdicts[findings[i].verdict]);
    json_text("detail", findings[i].detail);
    json_close('}');
  }
  json_close(']');
  json_close('}');
}

int command_doctor(const struct invocation *invocation) {
  struct finding findings[MOST_CHECKS] = {0};
  bool ok = true;
  for (size_t i = 0; i < MOST_CHECKS && checks[i].name != NULL; i++) {
    findings[i] = checks[i].run();
    ok &= findings[i].verdict != BROKEN;
  }
  if (invocation->json)
    print_json(findings, ok);
  else
    print_table(findings);
  return ok ? STATUS_OK : STATUS_FAILED;
}
