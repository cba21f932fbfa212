#include "os/notifier.h"

#include "os/system.h"
#include "os/windows/win32.h"

/* With more handles than one wait takes, the others are looked at this often, in milliseconds. */
#define TURN 5

static bool contains(const HANDLE *list, DWORD count, HANDLE handle) {
  while (count > 0 && list[count - 1] != handle)
    count--;
  return count > 0;
}

/* One wait may not have the same handle twice. */
static DWORD await_some(const struct shs_os_handle *handles, size_t count, DWORD milliseconds) {
  HANDLE some[MAXIMUM_WAIT_OBJECTS];
  DWORD distinct = 0;
  for (size_t i = 0; i < count && i < MAXIMUM_WAIT_OBJECTS; i++)
    if (!contains(some, distinct, shs_win32_of(handles[i])))
      some[distinct++] = shs_win32_of(handles[i]);
  if (distinct > 0)
    return WaitForMultipleObjects(distinct, some, FALSE, milliseconds);
  Sleep(milliseconds);
  return WAIT_TIMEOUT;
}

int shs_os_await_any(const struct shs_os_handle *handles, size_t count, int64_t deadline) {
  int64_t slice_end = shs_os_now() + SHS_WIN32_WAIT_SLICE * SHS_MILLISECOND;
  int64_t until = deadline < slice_end ? deadline : slice_end;
  DWORD outcome, left;
  do {
    left = shs_win32_milliseconds(until);
    outcome = await_some(handles, count, count > MAXIMUM_WAIT_OBJECTS && left > TURN ? TURN : left);
    for (size_t i = MAXIMUM_WAIT_OBJECTS; i < count && outcome == WAIT_TIMEOUT;
         i += MAXIMUM_WAIT_OBJECTS)
      outcome = await_some(handles + i, count - i, 0);
  } while (outcome == WAIT_TIMEOUT && left > 0);
  if (outcome == WAIT_TIMEOUT)
    return until < deadline ? -EINTR : -ETIMEDOUT;
  return outcome == WAIT_FAILED ? shs_win32_failure() : 0;
}

int shs_os_event_loop_descriptor(struct shs_os_handle handle) {
  (void)handle;
  return -ENOTSUP;
}
