/* The shstore program: its command line. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/text.h"
#include "shstore.h"

static const char help[] =
    "Usage: shstore COMMAND [OPTION]...\n"
    "Inspect and tidy the memory that this user's processes share through shstore.\n"
    "\n"
    "Commands:\n"
    "  ls            list heaps and names, with their sizes and holders\n"
    "  gc            remove the names that nothing holds\n"
    "  rm NAME...    remove names; processes that have them open keep their data\n"
    "  doctor        check the limits and features of this machine\n"
    "  manager       remove names as their holders die; the library starts this itself\n"
    "\n"
    "Options:\n"
    "      --json     print JSON (ls, gc, rm, doctor)\n"
    "  -n, --dry-run  say what gc would remove, and remove nothing\n"
    "  -h, --help     print this help\n"
    "  -V, --version  print the version\n"
    "\n"
    "Exit status: 0 on success, 1 if something failed, 2 for a mistake in the command line.\n";

static const struct command {
  const char *name;
  int (*run)(const struct invocation *);
  bool takes_json, takes_dry_run, takes_names;
} commands[] = {
    {"ls", command_ls, true, false, false},
    {"gc", command_gc, true, true, false},
    {"rm", command_rm, true, false, true},
    {"doctor", command_doctor, true, false, false},
    {"manager", command_manager, false, false, false},
};

static int misused(const char *problem, const char *word) {
  complain("%s '%s'", problem, word);
  (void)fputs("Try 'shstore --help'.\n", stderr);
  return STATUS_MISUSED;
}

static bool is(const char *word, const char *brief, const char *full) {
  return strcmp(word, brief) == 0 || strcmp(word, full) == 0;
}

static int dispatch(const char *name, const struct invocation *invocation) {
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
    const struct command *command = &commands[i];
    if (strcmp(name, command->name) != 0)
      continue;
    if (invocation->json && !command->takes_json)
      return misused("--json does not go with", name);
    if (invocation->dry_run && !command->takes_dry_run)
      return misused("--dry-run does not go with", name);
    if (invocation->name_count > 0 && !command->takes_names)
      return misused("unexpected argument", invocation->names[0]);
    if (invocation->name_count == 0 && command->takes_names)
      return misused("a name must follow", name);
    return command->run(invocation);
  }
  return misused("unknown command", name);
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
      return fputs(help, stdout) < 0;
    else if (is(word, "-V", "--version"))
      return puts("shstore " SHSTORE_VERSION) < 0;
    else
      return misused("unknown option", word);
  }
  if (kept == 0) {
    (void)fputs(help, stderr);
    return STATUS_MISUSED;
  }
  invocation.names = words + 1;
  invocation.name_count = kept - 1;
  return strcmp(words[0], "help") == 0 ? fputs(help, stdout) < 0 : dispatch(words[0], &invocation);
}

int main(int argc, char **argv) {
  int status = run(argc - 1, argv + 1);
  if (fflush(stdout) == 0 && !ferror(stdout))
    return status;
  complain("cannot write the output: %s", strerror(errno));
  return STATUS_FAILED;
}
