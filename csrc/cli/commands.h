/* The commands of the shstore program. Each returns its exit status. */
#ifndef SHS_CLI_COMMANDS_H
#define SHS_CLI_COMMANDS_H

#include <stdbool.h>

enum { STATUS_OK, STATUS_FAILED, STATUS_MISUSED };

struct invocation {
  bool json, dry_run;
  char **names;
  int name_count;
};

struct command {
  const char *name;
  int (*run)(const struct invocation *);
  bool takes_json, takes_dry_run, takes_names;
};

/* The one command that is for the library to run. Each system has its own. */
extern const struct command service;
extern const char service_summary[];

int command_ls(const struct invocation *invocation);
int command_gc(const struct invocation *invocation);
int command_rm(const struct invocation *invocation);
int command_doctor(const struct invocation *invocation);

#endif
