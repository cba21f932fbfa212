#include <stdio.h>
#include <windows.h>

#include "../check.h"

void check_needs_linux(const char *what) {
  (void)fputs(what, stderr);
  check_pending(" is not available on Windows");
}

void *check_fenced_memory(size_t bytes) {
  char *pages = VirtualAlloc(NULL, 3 * bytes, MEM_RESERVE, PAGE_NOACCESS);
  CHECK(pages != NULL && VirtualAlloc(pages + bytes, bytes, MEM_COMMIT, PAGE_READWRITE) != NULL);
  return pages + bytes;
}

bool check_is_readable(int fd, int milliseconds) {
  (void)fd, (void)milliseconds;
  check_needs_linux("poll");
  return false;
}

void *check_shared_memory(size_t bytes) {
  return check_fenced_memory(bytes);
}

pid_t check_fork(void (*body)(void *), void *argument) {
  (void)body, (void)argument;
  check_needs_linux("fork");
  return -1;
}

int check_wait(pid_t child) {
  return (int)child;
}

void check_kill_self(void) {
  check_needs_linux("fork");
}
