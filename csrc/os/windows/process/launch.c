#include "os/windows/process/launch.h"

#include "os/probe.h"
#include "os/system.h"

/* A crash ends the process at once, with no dialog. A program may leave the job if it asks to. */
static bool set_limits(struct shs_os_handle job, DWORD more) {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                     JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION |
                                                     JOB_OBJECT_LIMIT_BREAKAWAY_OK | more};
  return SetInformationJobObject(shs_win32_of(job), JobObjectExtendedLimitInformation, &limits,
                                 sizeof limits);
}

static int open_job(struct shs_os_handle *job) {
  int status = SHS_FAULT("CreateJobObject")
                   ? -ENOMEM
                   : shs_win32_adopt(CreateJobObjectW(shs_win32_user_only(), NULL), job);
  return status < 0 || set_limits(*job, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE) ? status
                                                                            : shs_win32_failure();
}

/* What the child gets. A handle list must have only inheritable handles, and none twice, so these
 * are copies. */
struct streams {
  HANDLE list[3];
  size_t count;
};

/* NULL if this process lacks the stream, as one with a window does. */
static HANDLE lend(struct streams *streams, HANDLE stream) {
  HANDLE self = GetCurrentProcess(), copy = NULL;
  if (stream == NULL || stream == INVALID_HANDLE_VALUE ||
      !DuplicateHandle(self, stream, self, &copy, 0, TRUE, DUPLICATE_SAME_ACCESS))
    return NULL;
  return streams->list[streams->count++] = copy;
}

/* A new process group ignores Ctrl-C. Without DETACHED_PROCESS, the child of a process that has no
 * console would open one. */
static DWORD creation_flags(void) {
  return EXTENDED_STARTUPINFO_PRESENT | CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP |
         (GetConsoleCP() == 0 ? DETACHED_PROCESS : 0);
}

/* The process is in the job from its first moment, so this one's death cannot strand it. */
static int create(const struct shs_launch *launch, HANDLE job,
                  LPPROC_THREAD_ATTRIBUTE_LIST attributes, PROCESS_INFORMATION *made) {
  struct streams streams = {0};
  STARTUPINFOEXW startup = {
      .StartupInfo = {.cb = sizeof startup,
                      .dwFlags = STARTF_USESTDHANDLES | STARTF_FORCEOFFFEEDBACK},
      .lpAttributeList = attributes};
  startup.StartupInfo.hStdInput = lend(&streams, GetStdHandle(STD_INPUT_HANDLE));
  startup.StartupInfo.hStdOutput = lend(&streams, GetStdHandle(STD_OUTPUT_HANDLE));
  startup.StartupInfo.hStdError = lend(&streams, launch->error_stream);
  bool is_made =
      UpdateProcThreadAttribute(attributes, 0, PROC_THREAD_ATTRIBUTE_JOB_LIST, &job, sizeof job,
                                NULL, NULL) &&
      (streams.count == 0 ||
       UpdateProcThreadAttribute(attributes, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, streams.list,
                                 streams.count * sizeof(HANDLE), NULL, NULL)) &&
      CreateProcessW(launch->program, launch->command_line, NULL, NULL, streams.count > 0,
                     creation_flags(), NULL, NULL, &startup.StartupInfo, made);
  int status = is_made ? 0 : shs_win32_failure();
  for (size_t i = 0; i < streams.count; i++)
    CloseHandle(streams.list[i]);
  return status;
}

static int create_suspended(const struct shs_launch *launch, HANDLE job,
                            PROCESS_INFORMATION *made) {
  SIZE_T bytes = 0;
  InitializeProcThreadAttributeList(NULL, 2, 0, &bytes);
  LPPROC_THREAD_ATTRIBUTE_LIST attributes = shs_os_alloc(bytes);
  int status = -ENOMEM;
  if (attributes != NULL && InitializeProcThreadAttributeList(attributes, 2, 0, &bytes)) {
    status = SHS_FAULT("CreateProcess") ? -EAGAIN : create(launch, job, attributes, made);
    DeleteProcThreadAttributeList(attributes);
  }
  shs_os_free(attributes);
  return status;
}

int shs_win32_launch(const struct shs_launch *launch, struct shs_os_child *child) {
  PROCESS_INFORMATION made = {0};
  int status = open_job(&child->group);
  if (status == 0)
    status = create_suspended(launch, shs_win32_of(child->group), &made);
  if (status < 0) {
    shs_os_handle_close(&child->group);
    return status;
  }
  child->pid = (int32_t)made.dwProcessId;
  child->process = shs_win32_handle(made.hProcess);
  if (launch->pid != NULL)
    *launch->pid = child->pid;
  if (ResumeThread(made.hThread) == (DWORD)-1)
    TerminateProcess(made.hProcess, SHS_WIN32_KILLED);
  CloseHandle(made.hThread);
  return 0;
}

void shs_win32_bury(struct shs_os_child *child, bool spares) {
  if (spares)
    set_limits(child->group, 0);
  else
    TerminateJobObject(shs_win32_of(child->group), SHS_WIN32_KILLED);
  shs_os_handle_close(&child->group);
  shs_os_handle_close(&child->process);
  shs_os_handle_close(&child->transcript);
  child->pid = 0;
}
