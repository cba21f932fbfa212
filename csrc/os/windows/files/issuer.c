#include "os/issuer.h"

#include "os/probe.h"
#include "os/system.h"
#include "os/windows/win32.h"

void shs_os_issuer_self(struct shs_os_issuer *issuer) {
  static _Atomic uint32_t space;
  DWORD session;
  if (space == 0 && ProcessIdToSessionId(GetCurrentProcessId(), &session))
    space = session + 1;
  *issuer = (struct shs_os_issuer){shs_os_pid(), shs_os_uid(), space};
}

/* Names are looked up within a session. */
bool shs_os_issuer_hides(const struct shs_os_issuer *issuer, int32_t number) {
  (void)number;
  struct shs_os_issuer self;
  shs_os_issuer_self(&self);
  return issuer->uid != self.uid || issuer->space != self.space;
}

/* -ESTALE if it has ended. */
static int open_process(const struct shs_os_issuer *issuer, DWORD access,
                        struct shs_os_handle *process) {
  int status =
      shs_win32_adopt(OpenProcess(SYNCHRONIZE | access, FALSE, (DWORD)issuer->pid), process);
  if (status < 0 || WaitForSingleObject(shs_win32_of(*process), 0) != WAIT_OBJECT_0)
    return status == -EINVAL ? -ESTALE : status;
  shs_os_handle_close(process);
  return -ESTALE;
}

bool shs_os_issuer_is_gone(const struct shs_os_issuer *issuer) {
  struct shs_os_handle process;
  int status = open_process(issuer, 0, &process);
  shs_os_handle_close(&process);
  return status == -ESTALE;
}

static int copy_handle(const struct shs_os_issuer *issuer, int32_t number,
                       struct shs_os_handle *copy) {
  struct shs_os_handle process;
  HANDLE made = NULL;
  if (issuer->uid != shs_os_uid())
    return -EACCES;
  int status = SHS_FAULT("dup") ? -EMFILE : open_process(issuer, PROCESS_DUP_HANDLE, &process);
  if (status < 0)
    return status;
  if (!DuplicateHandle(shs_win32_of(process), LongToHandle(number), GetCurrentProcess(), &made, 0,
                       FALSE, DUPLICATE_SAME_ACCESS))
    status = -ESTALE;
  shs_os_handle_close(&process);
  *copy = shs_win32_handle(made);
  return status;
}

/* The number may be any other object's by now. */
int shs_os_issuer_open_file(const struct shs_os_issuer *issuer, int32_t number,
                            const struct shs_file_id *id, int flags, struct shs_os_handle *file,
                            struct shs_file_facts *facts) {
  *file = SHS_NO_HANDLE;
  int status = copy_handle(issuer, number, file);
  if (status == 0)
    status = shs_os_file_verify(*file, id, facts);
  if (status == 0 && !shs_os_file_allows(*file, (flags & SHS_OPEN_WRITE) != 0))
    status = -ESTALE;
  if (status < 0)
    shs_os_handle_close(file);
  return status == -EBADF ? -ESTALE : status;
}
