#include "os/windows/memory/named.h"

#include "os/probe.h"
#include "os/windows/win32.h"

/* Whoever made an object first may have opened it to everyone, so access alone proves nothing. What
 * an elevated program makes with no owner given belongs to its token's default owner. */
static bool is_own(HANDLE object) {
  _Alignas(
      SECURITY_DESCRIPTOR) char descriptor[sizeof(SECURITY_DESCRIPTOR) + SECURITY_MAX_SID_SIZE];
  DWORD length;
  PSID owner = NULL;
  BOOL is_default;
  if (!GetKernelObjectSecurity(object, OWNER_SECURITY_INFORMATION, descriptor, sizeof descriptor,
                               &length) ||
      !GetSecurityDescriptorOwner(descriptor, &owner, &is_default))
    return false;
  if (owner == NULL || EqualSid(owner, shs_win32_user()))
    return true;
  union {
    TOKEN_OWNER token;
    char room[sizeof(TOKEN_OWNER) + SECURITY_MAX_SID_SIZE];
  } usual;
  return GetTokenInformation(GetCurrentProcessToken(), TokenOwner, &usual, sizeof usual, &length) &&
         EqualSid(owner, usual.token.Owner);
}

int shs_win32_section_create(const char *name, uint64_t bytes, bool is_committed,
                             struct shs_os_handle *section) {
  wchar_t wide[MAX_PATH];
  *section = SHS_NO_HANDLE;
  int status = SHS_FAULT("CreateFileMapping") ? -ENOMEM : shs_win32_widen(name, wide, MAX_PATH);
  if (status < 0)
    return status;
  SetLastError(ERROR_SUCCESS);
  HANDLE made = CreateFileMappingW(INVALID_HANDLE_VALUE, shs_win32_user_only(),
                                   PAGE_READWRITE | (is_committed ? SEC_COMMIT : SEC_RESERVE),
                                   (DWORD)(bytes >> 32), (DWORD)bytes, wide);
  DWORD error = GetLastError();
  if (error != ERROR_ALREADY_EXISTS && error != ERROR_INVALID_HANDLE &&
      error != ERROR_ACCESS_DENIED)
    return shs_win32_adopt(made, section);
  if (made != NULL)
    CloseHandle(made);
  return -EEXIST;
}

int shs_win32_section_open(const char *name, struct shs_os_handle *section) {
  wchar_t wide[MAX_PATH];
  *section = SHS_NO_HANDLE;
  int status = SHS_FAULT("OpenFileMapping") ? -ENOMEM : shs_win32_widen(name, wide, MAX_PATH);
  if (status == 0)
    status = shs_win32_adopt(
        OpenFileMappingW(FILE_MAP_READ | FILE_MAP_WRITE | READ_CONTROL, FALSE, wide), section);
  if (status < 0 || is_own(shs_win32_of(*section)))
    return status == -EBADF ? -EINVAL : status;
  shs_os_handle_close(section);
  return -EACCES;
}

int shs_win32_event_create(const char *name, struct shs_os_handle *event) {
  wchar_t wide[MAX_PATH];
  *event = SHS_NO_HANDLE;
  int status = shs_win32_widen(name, wide, MAX_PATH);
  if (status < 0)
    return status;
  SetLastError(ERROR_SUCCESS);
  status = shs_win32_adopt(CreateEventW(shs_win32_user_only(), FALSE, FALSE, wide), event);
  return status < 0 ? status : GetLastError() == ERROR_ALREADY_EXISTS;
}

int shs_win32_event_open(const char *name, struct shs_os_handle *event) {
  wchar_t wide[MAX_PATH];
  *event = SHS_NO_HANDLE;
  int status = shs_win32_widen(name, wide, MAX_PATH);
  return status < 0 ? status : shs_win32_adopt(OpenEventW(EVENT_MODIFY_STATE, FALSE, wide), event);
}

void shs_win32_event_set(struct shs_os_handle event) {
  if (shs_os_handle_is_set(event))
    SetEvent(shs_win32_of(event));
}

void shs_win32_event_reset(struct shs_os_handle event) {
  if (shs_os_handle_is_set(event))
    ResetEvent(shs_win32_of(event));
}
