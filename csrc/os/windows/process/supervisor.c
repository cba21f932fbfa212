/* Each worker has a job object that only the supervisor holds. So the worker, and whatever it has
 * started, is killed when the supervisor ends. */
#include "os/supervisor.h"

#include <stdio.h>
#include <wchar.h>

#include "os/probe.h"
#include "os/system.h"
#include "os/windows/process/launch.h"

struct worker {
  struct shs_os_child child;
  HANDLE wait; /* NULL if none could be registered, and the worker was killed for that */
  _Atomic bool has_ended;
};

static struct {
  HANDLE parent, link;
  struct worker *workers;
  uint32_t room, last_reaped;
  wchar_t *program, *command_line;
} self;

static BOOL WINAPI ignore_key(DWORD event) {
  return event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
}

/* Handlers run newest first, so this one gets in ahead of the interpreter's. */
void shs_os_worker_begin(void) {
  SetConsoleCtrlHandler(ignore_key, TRUE);
}

int shs_os_supervisor_begin(const struct shs_os_supervision *supervision) {
  SetConsoleCtrlHandler(ignore_key, TRUE);
  self.link = shs_win32_of(supervision->link);
  self.room = supervision->most_workers;
  self.workers = shs_os_alloc_zeroed(self.room, sizeof *self.workers);
  self.program = shs_os_alloc(SHS_COMMAND_LINE_ROOM * sizeof(wchar_t));
  self.command_line = shs_os_alloc(SHS_COMMAND_LINE_ROOM * sizeof(wchar_t));
  if (self.workers == NULL || self.program == NULL || self.command_line == NULL)
    return -ENOMEM;
  self.parent = OpenProcess(SYNCHRONIZE, FALSE, (DWORD)supervision->parent);
  bool is_ready =
      self.parent != NULL && GetModuleFileNameW(NULL, self.program, SHS_COMMAND_LINE_ROOM) > 0;
  return is_ready ? 0 : shs_win32_failure();
}

unsigned shs_os_supervisor_wait(int64_t deadline) {
  HANDLE awaited[] = {self.parent, self.link};
  DWORD outcome = WaitForMultipleObjects(2, awaited, FALSE, shs_win32_milliseconds(deadline));
  return outcome == WAIT_OBJECT_0 || outcome == WAIT_FAILED ? SHS_NEWS_PARENT_GONE : 0;
}

/* One wait takes at most 64 handles, so the system's threads wait for the workers. */
static void CALLBACK note_end(void *context, BOOLEAN timed_out) {
  (void)timed_out;
  ((struct worker *)context)->has_ended = true;
  SetEvent(self.link);
}

static struct worker *find(int32_t pid) {
  for (uint32_t i = 0; i < self.room; i++)
    if (self.workers[i].child.pid == pid)
      return &self.workers[i];
  return NULL;
}

int shs_os_worker_start(_Atomic int32_t *pid) {
  struct worker *worker = find(0);
  /* CreateProcess may write to the line. */
  struct shs_launch launch = {self.program, wcscpy(self.command_line, GetCommandLineW()),
                              GetStdHandle(STD_ERROR_HANDLE), pid};
  int status = worker == NULL ? -EAGAIN : shs_win32_launch(&launch, &worker->child);
  if (status < 0)
    return status;
  HANDLE process = shs_win32_of(worker->child.process);
  if (SHS_FAULT("RegisterWait") ||
      !RegisterWaitForSingleObject(&worker->wait, process, note_end, worker, INFINITE,
                                   WT_EXECUTEONLYONCE | WT_EXECUTEINWAITTHREAD)) {
    worker->wait = NULL;
    shs_os_child_kill(&worker->child);
    WaitForSingleObject(process, INFINITE);
    note_end(worker, FALSE);
  }
  return 0;
}

void shs_os_worker_kill(int32_t pid) {
  const struct worker *worker = find(pid);
  if (worker != NULL)
    shs_os_child_kill(&worker->child);
}

static const char *name_of(DWORD exception) {
  switch (exception) {
  case STATUS_ACCESS_VIOLATION:
    return "an access violation";
  case STATUS_STACK_OVERFLOW:
    return "a stack overflow";
  case STATUS_ILLEGAL_INSTRUCTION:
    return "an illegal instruction";
  case STATUS_INTEGER_DIVIDE_BY_ZERO:
    return "a division by zero";
  case STATUS_IN_PAGE_ERROR:
    return "a mapped file that could not be read";
  case STATUS_NO_MEMORY:
    return "a lack of memory";
  case STATUS_DLL_NOT_FOUND:
    return "a missing DLL";
  default:
    return "an exception";
  }
}

static void describe(DWORD status, struct shs_os_ending *ending) {
  ending->was_killed = status == SHS_WIN32_KILLED;
  if (shs_win32_is_crash(status))
    (void)snprintf(ending->text, sizeof ending->text, "killed by %s (0x%08lX)", name_of(status),
                   status);
  else
    (void)snprintf(ending->text, sizeof ending->text, "%sexit status %lu",
                   ending->was_killed ? "killed, with " : "", status);
}

/* Whoever kills a process chooses its exit status. Only 0 is taken to show that nobody did. */
static DWORD bury(struct worker *worker) {
  DWORD status = SHS_WIN32_KILLED;
  if (worker->wait != NULL)
    UnregisterWaitEx(worker->wait, INVALID_HANDLE_VALUE);
  GetExitCodeProcess(shs_win32_of(worker->child.process), &status);
  shs_win32_bury(&worker->child, status == 0);
  worker->has_ended = false;
  return status;
}

/* In turn, so that a worker which keeps ending cannot hide another. */
int32_t shs_os_worker_reap(struct shs_os_ending *ending) {
  for (uint32_t i = 0; i < self.room; i++) {
    self.last_reaped = (self.last_reaped + 1) % self.room;
    struct worker *worker = &self.workers[self.last_reaped];
    int32_t pid = worker->child.pid;
    if (worker->has_ended) {
      describe(bury(worker), ending);
      return pid;
    }
  }
  return 0;
}

void shs_os_worker_reap_all(void) {
  for (struct worker *worker = self.workers; worker < self.workers + self.room; worker++) {
    if (worker->child.pid != 0) {
      WaitForSingleObject(shs_win32_of(worker->child.process), INFINITE);
      bury(worker);
    }
  }
}
