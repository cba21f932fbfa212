/* The shstore program: its command line. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/text.h"
#include "os/error.h"
#include "os/program.h"
#include "shstore.h"

static int print_help(FILE *to) {
  return fprintf(to,
                 "Usage: shstore COMMAND [OPTION]...\n"
                 "Inspect and tidy the memory that this user's processes share through shstore.\n"
                 "\n"
                 "Commands:\n"
                 "  ls            list heaps and names, with their sizes and holders\n"
                 "  gc            remove the names that nothing holds\n"
                 "  rm NAME...    remove names; processes that have them open keep their data\n"
                 "  doctor        check the limits and features of this machine\n"
                 "  %-13s %s\n"
                 "\n"
                 "Options:\n"
                 "      --json     print JSON (ls, gc, rm, doctor)\n"
                 "  -n, --dry-run  say what gc would remove, and remove nothing\n"
                 "  -h, --help     print this help\n"
                 "  -V, --version  print the version\n"
                 "\n"
                 "Exit status: 0 on success, 1 if something failed, 2 for a mistake in the command "
                 "line.\n",
                 service.name, service_summary) < 0;
}

static const struct command commands[] = {
    {"ls", command_ls, true, false, false},
    {"gc", command_gc, true, true, false},
    {"rm", command_rm, true, false, true},
    {"doctor", command_doctor, true, false, false},
};

static int misused(const char *problem, const char *word) {
  complain("%s '%s'", problem, word);
  (void)fputs("Try 'shstore --help'.\n", stderr);
  return STATUS_MISUSED;
}

static bool is(const char *word, const char *brief, const char *full) {
  return strcmp(word, brief) == 0 || strcmp(word, full) == 0;
}

static const struct command *command_called(const char *name) {
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
    if (strcmp(name, commands[i].name) == 0)
      return &commands[i];
  return strcmp(name, service.name) == 0 ? &service : NULL;
}

static int dispatch(const char *name, const struct invocation *invocation) {
  const struct command *command = command_called(name);
  if (command == NULL)
    return misused("unknown command", name);
  if (invocation->json && !command->takes_json)
    return misused("--json does not go with", name);
  if (invocation->dry_run && !command->takes_dry_run)
    return misused("--dry-run does not go with", name);
  if (invocation->name_count > 0 && !command->takes_names)
    return misused("unexpected argument", invocation->names[0]);
  if (invocation->name_count == 0 && command->takes_names)
    return misused("a name must follow", name);
  if (command != &service)
    shs_os_program_prints_names();
  return command->run(invocation);
}

/* Options may come anywhere before "--". The other words are gathered at the front of `words`. */
static int run(int count, char **words) {
  struct invocation invocation = {0};
  int kept = 0;
  bool options_ended = false;
  for (int i = 0; i < count; i++) {
    char *word = words[i];
    if (options_ended || word[0] != '-')
      words[kept++] = word;
    else if (strcmp(word, "--") == 0)
      options_ended = true;
    else if (strcmp(word, "--json") == 0)
      invocation.json = true;
    else if (is(word, "-n", "--dry-run"))
      invocation.dry_run = true;
    else if (is(word, "-h", "--help"))
      return print_help(stdout);
    else if (is(word, "-V", "--version"))
      return puts("shstore " SHSTORE_VERSION) < 0;
    else
      return misused("unknown option", word);
  }
  if (kept == 0) {
    (void)print_help(stderr);
    return STATUS_MISUSED;
  }
  invocation.names = words + 1;
  invocation.name_count = kept - 1;
  return strcmp(words[0], "help") == 0 ? print_help(stdout) : dispatch(words[0], &invocation);
}

int main(int argc, char **argv) {
  char cause[128];
  int status = shs_os_program_begin(&argc, &argv);
  if (status < 0) {
    shs_os_describe_error(status, cause, sizeof cause);
    complain("cannot read the command line: %s", cause);
    return STATUS_MISUSED;
  }
  status = run(argc - 1, argv + 1);
  if (fflush(stdout) == 0 && !ferror(stdout))
    return status;
  complain("cannot write the output: %s", strerror(errno));
  return STATUS_FAILED;
}
