/* Holds one segment as PyTorch's allocator does on Windows, where no PyTorch can be had for the
 * specs. It takes a command on each line, and answers with a line:
 *
 *   make NAME BYTES, open NAME BYTES, incref, decref, close, count, write TEXT, read BYTES */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { HEADER_BYTES = 64 };

static HANDLE section, event;
static char *base;

static volatile LONG *count(void) {
  return (volatile LONG *)base;
}

static void CALLBACK pass_on_and_close(void *unused, BOOLEAN timed_out) {
  (void)unused, (void)timed_out;
  SetEvent(event);
  CloseHandle(event);
  CloseHandle(section);
}

static long attach(const char *name, bool is_new, DWORD bytes) {
  char event_name[MAX_PATH];
  HANDLE wait;
  (void)snprintf(event_name, sizeof event_name, "%s_event", name + 1);
  section = is_new ? CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0,
                                        HEADER_BYTES + bytes, name + 1)
                   : OpenFileMappingA(FILE_MAP_ALL_ACCESS, FALSE, name + 1);
  event = is_new ? CreateEventA(NULL, FALSE, FALSE, event_name)
                 : OpenEventA(EVENT_ALL_ACCESS, FALSE, event_name);
  base = section != NULL ? MapViewOfFile(section, FILE_MAP_ALL_ACCESS, 0, 0, 0) : NULL;
  if (base == NULL || event == NULL ||
      !RegisterWaitForSingleObject(&wait, event, pass_on_and_close, NULL, INFINITE,
                                   WT_EXECUTEONLYONCE))
    return -1;
  return InterlockedIncrement(count());
}

static long detach(void) {
  long left = InterlockedDecrement(count());
  if (left == 0)
    SetEvent(event);
  UnmapViewOfFile(base);
  return left;
}

/* Gives the count afterwards. */
static long obey(const char *command, const char *text, DWORD bytes) {
  if (strcmp(command, "make") == 0 || strcmp(command, "open") == 0)
    return attach(text, *command == 'm', bytes);
  if (base == NULL)
    return -1;
  if (strcmp(command, "close") == 0)
    return detach();
  if (strcmp(command, "write") == 0)
    memcpy(base + HEADER_BYTES, text, strlen(text) + 1);
  return InterlockedAdd(count(),
                        (strcmp(command, "incref") == 0) - (strcmp(command, "decref") == 0));
}

int main(void) {
  for (char line[512]; fgets(line, sizeof line, stdin) != NULL; (void)fflush(stdout)) {
    char command[16] = "", text[256] = "", bytes[16] = "0";
    (void)sscanf(line, "%15s %255s %15s", command, text, bytes);
    if (strcmp(command, "read") == 0)
      printf("%.*s\n", (int)strtol(text, NULL, 10), base + HEADER_BYTES);
    else
      printf("%ld\n", obey(command, text, strtoul(bytes, NULL, 10)));
  }
  return 0;
}
