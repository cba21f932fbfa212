#include "os/process.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "os/probe.h"
#include "os/system.h"
#include "os/windows/process/launch.h"
#include "os/windows/runtime.h"

/* From ntdll. No documented call resumes a whole process. */
LONG NTAPI NtResumeProcess(HANDLE process);

bool shs_os_can_fork(void) {
  return false;
}

int shs_os_child_fork(struct shs_os_child *child) {
  (void)child;
  return -EOPNOTSUPP;
}

int shs_os_shareable_descriptor(int number, struct shs_os_handle *handle) {
  (void)number, (void)handle;
  return -ENOTSUP;
}

static int path_of(HMODULE module, char path[static SHS_OS_WORD_ROOM]) {
  wchar_t wide[SHS_OS_WORD_ROOM];
  DWORD length = module == NULL ? 0 : GetModuleFileNameW(module, wide, ARRAYSIZE(wide));
  if (length == 0 || length == ARRAYSIZE(wide))
    return length == 0 ? -ENOENT : -ENAMETOOLONG;
  return shs_win32_narrow(wide, path, SHS_OS_WORD_ROOM);
}

static const char *file_name_in(const char *path) {
  const char *slash = strrchr(path, '\\');
  return slash != NULL ? slash + 1 : path;
}

static int find_program_beside(const char *library, char program[static SHS_OS_WORD_ROOM]) {
  wchar_t wide[SHS_OS_WORD_ROOM];
  int folder = (int)(file_name_in(library) - library);
  if (snprintf(program, SHS_OS_WORD_ROOM, "%.*sshstore.exe", folder, library) >= SHS_OS_WORD_ROOM)
    return -ENAMETOOLONG;
  int status = shs_win32_widen(program, wide, ARRAYSIZE(wide));
  return status < 0 || GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES ? status
                                                                           : shs_win32_failure();
}

/* Any other host is replaced by the shstore program, with the host's own two libraries. */
int shs_os_interpreter(struct shs_os_command *command) {
  char *program = command->text[0], *luajit = command->text[1], *library = command->text[2];
  const char *words[ARRAYSIZE(command->words)] = {program, "worker", "--", luajit, library};
  int status = path_of(GetModuleHandleW(NULL), program);
  if (status == 0 && _strnicmp(file_name_in(program), "luajit", 6) == 0)
    words[1] = NULL;
  else if ((status = path_of(GetModuleHandleW(L"lua51.dll"), luajit)) == 0 &&
           (status = path_of(shs_win32_own_module(), library)) == 0)
    status = find_program_beside(library, program);
  memcpy(command->words, words, sizeof words);
  return status;
}

/* As the C runtime parses a word: backslashes are doubled only before a quote. It needs room for
 * twice the word and three more, and returns the end. */
static char *quote(char *to, const char *word) {
  *to++ = '"';
  for (size_t backslashes = 0;; word++) {
    if (*word == '"' || *word == '\0') {
      size_t more = backslashes + (*word == '"');
      to = (char *)memset(to, '\\', more) + more;
    }
    if (*word == '\0')
      break;
    backslashes = *word == '\\' ? backslashes + 1 : 0;
    *to++ = *word;
  }
  *to++ = '"';
  *to++ = ' ';
  return to;
}

static int join_words(const char *const words[], wchar_t line[static SHS_COMMAND_LINE_ROOM]) {
  size_t room = 0;
  for (size_t i = 0; words[i] != NULL; i++)
    room += 2 * strlen(words[i]) + 3;
  char *text = shs_os_alloc(room), *end = text;
  if (text == NULL)
    return -ENOMEM;
  for (size_t i = 0; words[i] != NULL; i++)
    end = quote(end, words[i]);
  end[-1] = '\0';
  int status = shs_win32_widen(text, line, SHS_COMMAND_LINE_ROOM);
  shs_os_free(text);
  return status == -ENAMETOOLONG ? -E2BIG : status;
}

/* A file, since a full pipe would stop the child. It goes with its last handle. */
static int open_transcript(struct shs_os_handle *transcript) {
  char name[48];
  wchar_t path[MAX_PATH + 1 + sizeof name];
  DWORD length = SHS_FAULT("CreateFile") ? 0 : GetTempPathW(MAX_PATH + 1, path);
  if (length == 0 || length > MAX_PATH)
    return -ENOENT;
  (void)snprintf(name, sizeof name, "shstore-transcript-%016" PRIx64, shs_os_random());
  (void)shs_win32_widen(name, path + length, sizeof name);
  return shs_win32_adopt(CreateFileW(path, GENERIC_READ | GENERIC_WRITE, 0, shs_win32_user_only(),
                                     CREATE_NEW,
                                     FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, NULL),
                         transcript);
}

/* The child takes what is shared with shs_os_inherit. So no handle of the library's is ever
 * inheritable, and none leaks into a program that another thread starts meanwhile. */
int shs_os_child_spawn(struct shs_os_child *child, const char *const arguments[],
                       const struct shs_os_handle *shared, size_t count,
                       struct shs_os_handle *error_stream) {
  (void)shared, (void)count;
  *error_stream = shs_win32_handle(GetStdHandle(STD_ERROR_HANDLE));
  wchar_t *line = shs_os_alloc(SHS_COMMAND_LINE_ROOM * sizeof *line);
  int status = line == NULL ? -ENOMEM : join_words(arguments, line);
  if (status == 0)
    status = open_transcript(&child->transcript);
  if (status == 0)
    status = shs_win32_launch(
        &(struct shs_launch){.command_line = line, .error_stream = shs_win32_of(child->transcript)},
        child);
  if (status < 0)
    shs_os_handle_close(&child->transcript);
  shs_os_free(line);
  return status;
}

static DWORD read_from_start(HANDLE file, char *text, size_t room) {
  DWORD length = 0;
  return ReadFile(file, text, (DWORD)room, &length, &(OVERLAPPED){0}) ? length : 0;
}

void shs_os_child_read_transcript(const struct shs_os_child *child, char *text, size_t room) {
  DWORD length = read_from_start(shs_win32_of(child->transcript), text, room - 1), kept = 0;
  for (DWORD i = 0; i < length; i++)
    if (text[i] != '\r')
      text[kept++] = text[i];
  text[kept] = '\0';
}

bool shs_os_child_has_ended(const struct shs_os_child *child) {
  return WaitForSingleObject(shs_win32_of(child->process), 0) != WAIT_TIMEOUT;
}

bool shs_os_child_was_killed(const struct shs_os_child *child) {
  DWORD status = 0;
  return GetExitCodeProcess(shs_win32_of(child->process), &status) &&
         (status == SHS_WIN32_KILLED || shs_win32_is_crash(status));
}

void shs_os_child_kill(const struct shs_os_child *child) {
  TerminateProcess(shs_win32_of(child->process), SHS_WIN32_KILLED);
}

/* A supervisor that ended by itself has dealt with its workers' programs. */
void shs_os_child_reap(struct shs_os_child *child) {
  NtResumeProcess(shs_win32_of(child->process));
  WaitForSingleObject(shs_win32_of(child->process), INFINITE);
  shs_win32_bury(child, !shs_os_child_was_killed(child));
}

/* This process dies with the parent's job object, so the pid cannot have come to mean another. */
int shs_os_inherit(int32_t parent, struct shs_os_handle shared, struct shs_os_handle *own) {
  HANDLE source = OpenProcess(PROCESS_DUP_HANDLE, FALSE, (DWORD)parent), copy = NULL;
  if (source == NULL)
    return shs_win32_failure();
  bool is_copied = DuplicateHandle(source, shs_win32_of(shared), GetCurrentProcess(), &copy, 0,
                                   FALSE, DUPLICATE_SAME_ACCESS);
  int status = is_copied ? shs_win32_adopt(copy, own) : shs_win32_failure();
  CloseHandle(source);
  return status;
}

/* Standard error is buffered too, unless it is a console. */
void shs_os_flush_output(void) {
  const struct shs_win32_runtime *runtime = shs_win32_runtime();
  (void)fflush(stdout);
  (void)fflush(stderr);
  for (unsigned number = 1; number <= 2 && runtime != NULL && runtime->standard_stream != NULL;
       number++)
    runtime->flush(runtime->standard_stream(number));
}

/* The C runtimes keep the transcript, which is of no matter: a supervisor prints nothing. */
void shs_os_end_transcript(int32_t parent, struct shs_os_handle error_stream) {
  char text[4096];
  struct shs_os_handle own = SHS_NO_HANDLE;
  shs_os_flush_output();
  DWORD length = read_from_start(GetStdHandle(STD_ERROR_HANDLE), text, sizeof text);
  if (shs_os_handle_is_set(error_stream) && shs_os_inherit(parent, error_stream, &own) == 0 &&
      length > 0)
    WriteFile(shs_win32_of(own), text, length, &length, NULL);
  SetStdHandle(STD_ERROR_HANDLE, shs_win32_of(own));
}

/* Windows lists a process only by its program. */
void shs_os_set_title(const char *title) {
  (void)title;
}

/* ExitProcess would run each library's exit handlers. */
void shs_os_leave(int status) {
  (void)fflush(NULL);
  if (shs_win32_runtime() != NULL)
    shs_win32_runtime()->flush(NULL);
  for (;;)
    TerminateProcess(GetCurrentProcess(), (UINT)status);
}
